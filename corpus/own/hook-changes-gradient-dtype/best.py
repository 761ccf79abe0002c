import torch

weight = torch.zeros(1, requires_grad=True)
mask = torch.zeros(1, dtype=torch.float64)
weight.register_hook(lambda grad: grad * mask)
weight.backward()
