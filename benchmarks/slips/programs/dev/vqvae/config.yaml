model:
  in_channel: 3
  channel: 20
  n_res_block: 1
  n_res_channel: 7
  embed_dim: 6
  n_embed: 13
size: 16
batch_size: 5
