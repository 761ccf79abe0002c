seed: 3
steps: 40
batch: 16
length: 128
noise: 0.3
model:
  _target_: denoise.model.Denoiser
  width: 32
  groups: 4
optimizer:
  _target_: torch.optim.RMSprop
  lr: 0.002
