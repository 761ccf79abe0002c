"""A GAN with two optimizers, spectral norm and a gradient penalty."""
import hashlib

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
generator = nn.Sequential(nn.Linear(4, 24), nn.ReLU(), nn.Linear(24, 2))
critic = nn.Sequential(
    nn.utils.parametrizations.spectral_norm(nn.Linear(2, 24)), nn.Softplus(), nn.Linear(24, 1)
)
generator_optimizer = torch.optim.Adam(generator.parameters(), lr=2e-3, betas=(0.5, 0.999))
critic_optimizer = torch.optim.RMSprop(critic.parameters(), lr=2e-3)
for step in range(10):
    real = F.normalize(torch.randn(32, 2)).requires_grad_()
    fake = generator(torch.randn(32, 4))

    verdict = critic(real)
    (slope,) = torch.autograd.grad(verdict.sum(), real, create_graph=True)
    critic_loss = F.softplus(-verdict).mean() + F.softplus(critic(fake.detach())).mean()
    critic_optimizer.zero_grad()
    (critic_loss + slope.square().sum(1).mean()).backward()
    critic_optimizer.step()

    generator_loss = F.binary_cross_entropy_with_logits(critic(fake), torch.ones(32, 1))
    generator_optimizer.zero_grad()
    generator_loss.backward()
    generator_optimizer.step()
print(f"critic {critic_loss.item():.4f}, generator {generator_loss.item():.4f}")

weights = b"".join(p.detach().numpy().tobytes() for p in [*generator.parameters(), *critic.parameters()])
print("weights", hashlib.sha256(weights).hexdigest())
