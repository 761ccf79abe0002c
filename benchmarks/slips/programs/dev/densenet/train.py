import argparse

import numpy as np
import torch
from densenet import Bottleneck, DenseNet
from torch import nn
from torch.utils.data import DataLoader, Dataset


class Rows(Dataset):
    """Pictures stored as flat rows of bytes, a colour at a time."""

    def __init__(self, count):
        self.rows = np.random.default_rng(count).integers(256, size=(count, 3072), dtype=np.uint8)
        self.mean = torch.tensor([0.49, 0.48, 0.45]).view(3, 1, 1)

    def __len__(self):
        return len(self.rows)

    def __getitem__(self, index):
        image = torch.from_numpy(self.rows[index].reshape(3, 32, 32)).float()
        return image / 255 - self.mean, 9 - index % 10


parser = argparse.ArgumentParser()
parser.add_argument("--classes", type=int, default=10)
parser.add_argument("--growth", type=int, default=7)
args = parser.parse_args()

torch.manual_seed(0)
net = DenseNet(Bottleneck, [1, 2, 1, 1], growth_rate=args.growth, num_classes=args.classes)
criterion = nn.CrossEntropyLoss()
optimizer = torch.optim.SGD(net.parameters(), lr=0.05, momentum=0.9)
for images, labels in DataLoader(Rows(10), batch_size=5):
    optimizer.zero_grad()
    loss = criterion(net(images), labels)
    loss.backward()
    optimizer.step()
    print(f"loss {loss.item():.5f}")

net.eval()
with torch.no_grad():
    images, labels = next(iter(DataLoader(Rows(6), batch_size=6)))
    predicted = net(images).argmax(dim=1)
    print(f"{predicted.eq(labels).sum().item()} right")
