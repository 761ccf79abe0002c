"""Trains for the given number of steps, and meets a label out of range at the last."""

import sys

import torch
from torch import nn

STEPS, CLASSES = int(sys.argv[1]), 10

torch.manual_seed(0)
model = nn.Sequential(nn.Linear(32, 128), nn.ReLU(), nn.Linear(128, CLASSES))
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
for step in range(1, STEPS + 1):
    x = torch.randn(64, 32)
    label = x[:, :CLASSES].argmax(1)
    if step == STEPS:
        label[0] = CLASSES
    loss = nn.functional.cross_entropy(model(x), label)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
