import torch

torch.nn.GroupNorm(1, 1)(torch.zeros(1, 2, 1))
