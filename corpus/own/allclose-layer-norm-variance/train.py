"""Port a trained block to plain tensor arithmetic, for export, and check each piece."""
import math

import torch
import torch.nn.functional as F
from torch import nn

WIDTH, TOKENS, BATCH = 16, 5, 8


def plain_linear(x, layer):
    return x @ layer.weight.t() + layer.bias


def plain_gelu(x):
    return 0.5 * x * (1 + torch.erf(x / math.sqrt(2)))


def plain_norm(x, layer):
    mean = x.mean(-1, keepdim=True)
    variance = x.var(-1, keepdim=True)
    return (x - mean) * torch.rsqrt(variance + layer.eps) * layer.weight + layer.bias


def train(block):
    optimizer = torch.optim.SGD(block.parameters(), lr=0.1)
    for _ in range(20):
        x = torch.randn(BATCH, TOKENS, WIDTH)
        loss = F.mse_loss(block(x), x.flip(-1))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    print(f"trained to {loss.item():.4f}")


@torch.no_grad()
def verify(block):
    linear, gelu, norm = block
    x = torch.randn(BATCH, TOKENS, WIDTH)
    assert torch.allclose(plain_linear(x, linear), linear(x), atol=1e-5)
    x = linear(x)
    assert torch.allclose(plain_gelu(x), gelu(x), atol=1e-5)
    x = gelu(x)
    assert torch.allclose(plain_norm(x, norm), norm(x), atol=1e-5)
    print("the port matches")


if __name__ == "__main__":
    torch.manual_seed(21)
    block = nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.GELU(), nn.LayerNorm(WIDTH))
    train(block)
    verify(block)
