"""Runs a chain of the given number of ops, each on the last one's result, and then fails."""

import random
import sys

import torch

OPS, FAULT = int(sys.argv[1]), sys.argv[2]
LINKS = (torch.sin, torch.cos, torch.neg, torch.atan, lambda h: h + 0.5, lambda h: h.flip(0))

random.seed(0)
torch.manual_seed(0)
h = torch.randn(8, 16, requires_grad=True)
for number in range(OPS):
    if number == OPS // 2:
        h = gate = h.sigmoid()
    else:
        h = random.choice(LINKS)(h)

if FAULT == "last":
    h = h @ torch.randn(12, 4)
else:
    gate += h  # the sigmoid's backward needs the old value
    h = gate
h.sum().backward()
