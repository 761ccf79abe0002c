import argparse

import torch
import torch.nn.functional as F
from models import Discriminator, GeneratorResNet

parser = argparse.ArgumentParser()
parser.add_argument("--channels", type=int, default=3)
parser.add_argument("--height", type=int, default=32)
parser.add_argument("--width", type=int, default=48)
parser.add_argument("--batch-size", type=int, default=2)
options = parser.parse_args()

torch.manual_seed(0)
shape = (options.channels, options.height, options.width)
generator, critic = GeneratorResNet(shape, 1), Discriminator(shape)
painting = torch.optim.Adam(generator.parameters(), lr=2e-3)
judging = torch.optim.Adam(critic.parameters(), lr=2e-3)
for step in range(2):
    photos, paintings = torch.rand(2, options.batch_size, *shape)
    real = torch.ones(photos.size(0), *critic.output_shape)
    painted = generator(photos)
    loss = F.mse_loss(critic(painted), real) + F.l1_loss(generator(paintings), paintings)
    painting.zero_grad()
    loss.backward()
    painting.step()
    scores = critic(torch.cat([paintings, painted.detach()], dim=0))
    critic_loss = F.mse_loss(scores, torch.cat([real, 1 - real], dim=0))
    judging.zero_grad()
    critic_loss.backward()
    judging.step()
    print(f"step {step}: {loss.item():.5f} {critic_loss.item():.5f}")
