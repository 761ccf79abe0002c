import torch

torch.distributions.Normal(torch.zeros(1), torch.zeros(1))
