"""Gradient accumulation over checkpointed blocks that hold dropout."""
import hashlib

import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint

torch.manual_seed(0)


class Deep(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem, self.head = nn.Linear(6, 16), nn.Linear(16, 1)
        self.blocks = nn.ModuleList(
            nn.Sequential(nn.LayerNorm(16), nn.Linear(16, 16), nn.GELU(), nn.Dropout(0.1)) for _ in range(4)
        )

    def forward(self, x):
        h = self.stem(x)
        for number, block in enumerate(self.blocks):
            h = h + checkpoint(block, h, use_reentrant=number % 2 == 1)
        return self.head(h)


ACCUMULATE = 3
model = Deep()
optimizer = torch.optim.AdamW(model.parameters(), lr=5e-3)
for batch in range(6 * ACCUMULATE):
    x = torch.randn(8, 6)
    loss = F.huber_loss(model(x), x[:, :1] * x[:, 1:2])
    (loss / ACCUMULATE).backward()
    if (batch + 1) % ACCUMULATE == 0:
        optimizer.step()
        optimizer.zero_grad(set_to_none=False)
print(f"loss {loss.item():.4f}")

weights = b"".join(p.detach().numpy().tobytes() for p in model.parameters())
print("weights", hashlib.sha256(weights).hexdigest())
