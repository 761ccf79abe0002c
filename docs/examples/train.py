"""A small sequence classifier with one slip, for `make demo`."""

import torch
import torch.nn.functional as F
from torch import nn


class Classifier(nn.Module):
    def __init__(self, words, width, classes):
        super().__init__()
        self.embed = nn.Embedding(words, width)
        self.conv = nn.Conv1d(width, 48, kernel_size=3)
        self.head = nn.Linear(48, classes)

    def forward(self, ids):
        x = self.embed(ids).transpose(1, 2)
        x = F.relu(self.conv(x))
        pooled = x.mean(dim=1)
        return self.head(pooled)


torch.manual_seed(0)
model = Classifier(words=100, width=32, classes=4)
optimizer = torch.optim.Adam(model.parameters())
for _ in range(20):
    ids, labels = torch.randint(100, (8, 25)), torch.randint(4, (8,))
    loss = F.cross_entropy(model(ids), labels)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
