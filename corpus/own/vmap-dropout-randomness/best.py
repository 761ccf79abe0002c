import torch

torch.func.vmap(torch.nn.Dropout())(torch.zeros(1))
