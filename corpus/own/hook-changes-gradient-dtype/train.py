"""Magnitude pruning of a depthwise-separable net: pruned weights get no gradient."""
import numpy as np
import torch
import torch.nn.functional as F
from torch import nn

PRUNE_AT, STEPS, SPARSITY = 25, 60, 0.5


def network():
    return nn.Sequential(
        nn.Conv2d(3, 12, 3, padding=1, padding_mode="reflect"),
        nn.ELU(),
        nn.Conv2d(12, 12, 3, groups=12),
        nn.Conv2d(12, 16, 1),
        nn.ELU(),
        nn.AdaptiveMaxPool2d(1),
        nn.Flatten(),
        nn.Linear(16, 3),
    )


def prune(weight):
    size = weight.detach().abs().numpy()
    mask = torch.from_numpy(np.where(size > np.quantile(size, SPARSITY), 1.0, 0.0))
    with torch.no_grad():
        weight.mul_(mask)
    weight.register_hook(lambda grad: grad * mask)


def batch(size=16):
    label = torch.randint(3, (size,))
    images = torch.randn(size, 3, 10, 10)
    images[torch.arange(size), label] += 0.7
    return images, label


def main():
    torch.manual_seed(6)
    model = network()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.05)
    for step in range(STEPS):
        if step == PRUNE_AT:
            prune(model[3].weight)
        images, label = batch()
        loss = F.cross_entropy(model(images), label)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if step % 10 == 0:
            print(step, round(loss.item(), 3))


if __name__ == "__main__":
    main()
