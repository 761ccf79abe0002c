import torch

torch.zeros(1).view(2)
