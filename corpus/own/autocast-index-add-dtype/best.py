import torch

torch.zeros(1).index_add_(0, torch.tensor([0]), torch.zeros(1, dtype=torch.bfloat16))
