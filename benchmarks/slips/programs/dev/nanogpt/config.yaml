model:
  block_size: 14
  vocab_size: 37
  n_layer: 2
  n_head: 3
  n_embd: 24
data:
  vocab_size: 37
  context: 14
  batch_size: 5
steps: 3
