timesteps: 50
model:
  T: 50
  ch: 10
  ch_mult: [1, 2]
  attn: [1]
  num_res_blocks: 1
  dropout: 0.1
channels: 3
image_size: 12
batch_size: 7
