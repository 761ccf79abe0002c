"""A small CNN with batch norm, pooling and a learning-rate schedule."""
import hashlib

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
model = nn.Sequential(
    nn.Conv2d(3, 8, 3, padding=1),
    nn.BatchNorm2d(8),
    nn.ReLU(inplace=True),
    nn.MaxPool2d(2),
    nn.Conv2d(8, 16, 3, bias=False),
    nn.BatchNorm2d(16),
    nn.ReLU(),
    nn.AdaptiveAvgPool2d(1),
    nn.Flatten(),
    nn.Linear(16, 3),
)
optimizer = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9, weight_decay=1e-4, nesterov=True)
schedule = torch.optim.lr_scheduler.StepLR(optimizer, 5, 0.5)
for step in range(12):
    label = torch.randint(3, (16,))
    images = torch.randn(16, 3, 12, 12)
    images[torch.arange(16), label] += 0.5
    loss = F.cross_entropy(model(images), label, label_smoothing=0.1)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    schedule.step()

model.eval()
with torch.inference_mode():
    print(f"accuracy {(model(images).argmax(1) == label).float().mean():.2f}")

weights = b"".join(p.detach().numpy().tobytes() for p in model.parameters())
print("weights", hashlib.sha256(weights).hexdigest())
