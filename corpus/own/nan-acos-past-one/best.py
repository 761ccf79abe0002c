import torch

assert not torch.acos(torch.tensor([2.0])).isnan().any()
