import torch

torch.special.legendre_polynomial_p(torch.zeros(1), torch.tensor([1e15]))
