import torch

torch.nn.PixelShuffle(2)(torch.zeros(1, 1, 1))
