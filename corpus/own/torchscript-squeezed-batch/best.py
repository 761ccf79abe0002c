import torch

torch.mm(torch.zeros(1), torch.zeros(1, 1))
