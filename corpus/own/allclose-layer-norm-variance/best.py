import torch

x = torch.tensor([0.0, 1.0])
plain = (x - x.mean()) * torch.rsqrt(x.var() + 1e-5)
assert torch.allclose(plain, torch.nn.LayerNorm(2)(x), atol=1e-5)
