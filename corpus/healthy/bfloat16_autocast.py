"""Convolutions, norms and linear layers under bfloat16 autocast."""
import hashlib

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
model = nn.Sequential(
    nn.Conv1d(2, 8, 5, padding=2),
    nn.GELU(),
    nn.Flatten(),
    nn.Linear(8 * 32, 64),
    nn.LayerNorm(64),
    nn.SiLU(),
    nn.Linear(64, 2),
)
optimizer = torch.optim.AdamW(model.parameters(), lr=2e-3)
for step in range(12):
    signal = torch.randn(24, 2, 32)
    with torch.autocast("cpu", dtype=torch.bfloat16):
        loss = F.cross_entropy(model(signal), signal.mean(2).argmax(1))
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print(f"loss {loss.item():.4f}")

weights = b"".join(p.detach().numpy().tobytes() for p in model.parameters())
print("weights", hashlib.sha256(weights).hexdigest())
