model:
  in_channels: 3
  latent_dim: 11
data:
  image_size: 64
  batch_size: 5
kld_weight: 0.01
