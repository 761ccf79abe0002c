import torch

torch._weight_norm(torch.zeros(0, 1), torch.zeros(0, 1))
