import torch

torch.zeros(1).scatter_add(0, torch.tensor([1]), torch.zeros(1))
