"""Resolve two sound sources from a beam pattern whose order adapts to their separation."""
import math

import torch
import torch.nn.functional as F
from torch import nn

SENSORS, BATCH, STEPS = 16, 24, 80
QUANTISE_FROM, GRID = 30, 0.2
DIRECTIONS = torch.linspace(0.2, math.pi - 0.2, SENSORS)


def scene(step):
    first = 0.5 + torch.rand(BATCH, 1)
    second = first + 0.1 + 0.8 * torch.rand(BATCH, 1)
    angles = torch.cat([first, second], dim=1)
    if step >= QUANTISE_FROM:
        angles = (angles / GRID).round() * GRID
    return angles


def pattern(angles):
    separation = (angles[:, 1:] - angles[:, :1]).abs()
    degree = (1 / (separation + 1e-15)).ceil()
    offset = torch.cos(DIRECTIONS - angles.mean(1, keepdim=True))
    return torch.special.legendre_polynomial_p(offset, degree)


def main():
    torch.manual_seed(11)
    model = nn.Sequential(nn.Linear(SENSORS, 48), nn.SELU(), nn.Linear(48, 2))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.03, momentum=0.8)
    for step in range(STEPS):
        angles = scene(step)
        loss = F.mse_loss(model(pattern(angles)), angles)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if step % 10 == 0:
            print(f"step {step} loss {loss.item():.4f}", flush=True)


if __name__ == "__main__":
    main()
