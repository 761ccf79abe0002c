"""Differentially private SGD, with per-sample gradients from torch.func."""
import torch
import torch.nn.functional as F
from torch import nn
from torch.func import functional_call, grad, vmap

FEATURES, BATCH, STEPS, NOISE, RATE = 12, 32, 30, 0.8, 0.2

torch.manual_seed(18)
model = nn.Sequential(
    nn.Linear(FEATURES, 24),
    nn.Tanhshrink(),
    nn.Dropout(0.2),
    nn.Linear(24, 1),
)
parameters = {name: p.detach() for name, p in model.named_parameters()}


def records():
    x = torch.randn(BATCH, FEATURES)
    return x, (x[:, :3].sum(1) > 0).float() * 2 - 1


def sample_loss(parameters, x, y):
    score = functional_call(model, parameters, (x,))
    return F.soft_margin_loss(score.squeeze(0), y)


def sample_gradients(x, y):
    gradients = vmap(grad(sample_loss), in_dims=(None, 0, 0))(parameters, x, y)
    norms = torch.cat([g.flatten(1) for g in gradients.values()], dim=1).norm(dim=1)
    return gradients, norms


model.eval()
clip = sample_gradients(*records())[1].median()
print(f"clipping at {clip:.3f}")

model.train()
for step in range(STEPS):
    gradients, norms = sample_gradients(*records())
    factor = (clip / norms).clamp(max=1.0)
    for name, g in gradients.items():
        total = torch.tensordot(factor, g, dims=1)
        parameters[name] -= RATE * (total + NOISE * clip * torch.randn_like(total)) / BATCH
    if step % 10 == 0:
        print(f"step {step} clipped {(factor < 1).float().mean():.0%}")
