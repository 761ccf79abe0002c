"""float16 with a loss scale that starts too high, so that gradients overflow and steps are skipped."""
import hashlib

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
model = nn.Sequential(nn.Linear(10, 32), nn.ReLU(), nn.Linear(32, 32), nn.ReLU(), nn.Linear(32, 1))
optimizer = torch.optim.SGD(model.parameters(), lr=0.02, momentum=0.9)
scaler = torch.amp.GradScaler("cpu", init_scale=2.0**20, growth_interval=3)
STEPS, skipped = 24, 0
for step in range(STEPS):
    x = torch.randn(16, 10)
    with torch.autocast("cpu", dtype=torch.float16):
        loss = F.mse_loss(model(x), x[:, :3].sum(1, keepdim=True))
    optimizer.zero_grad()
    scaler.scale(loss).backward()
    scaler.unscale_(optimizer)
    nn.utils.clip_grad_norm_(model.parameters(), 5.0)
    scale = scaler.get_scale()
    scaler.step(optimizer)
    scaler.update()
    skipped += scaler.get_scale() < scale
assert 0 < skipped < STEPS
print(f"loss {loss.item():.4f}, {skipped} steps skipped")

weights = b"".join(p.detach().numpy().tobytes() for p in model.parameters())
print("weights", hashlib.sha256(weights).hexdigest())
