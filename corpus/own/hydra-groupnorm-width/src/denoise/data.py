import math

import torch


def traces(batch, length, noise):
    time = torch.linspace(0, 1, length)
    pitch = 2 + 6 * torch.rand(batch, 1, 1)
    clean = torch.sin(2 * math.pi * pitch * time) * torch.exp(-2 * time)
    return clean + noise * torch.randn_like(clean), clean
