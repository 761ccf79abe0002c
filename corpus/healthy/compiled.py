"""A model under torch.compile with the aot_eager backend, recompiled for a shorter last batch."""
import hashlib

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)


class Gated(nn.Module):
    def __init__(self):
        super().__init__()
        self.up, self.down = nn.Linear(8, 32), nn.Linear(16, 8)
        self.norm, self.drop = nn.LayerNorm(8), nn.Dropout(0.1)

    def forward(self, x):
        value, gate = self.up(self.norm(x)).chunk(2, dim=-1)
        return x + self.down(self.drop(value * F.silu(gate)))


model = Gated()
compiled = torch.compile(model, backend="aot_eager")
optimizer = torch.optim.Adam(model.parameters(), lr=1e-2)
rows = torch.randn(40, 8)
for epoch in range(3):
    for x in rows.split(16):
        loss = F.mse_loss(compiled(x), x.roll(1, 1))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
print(f"loss {loss.item():.4f}")

weights = b"".join(p.detach().numpy().tobytes() for p in model.parameters())
print("weights", hashlib.sha256(weights).hexdigest())
