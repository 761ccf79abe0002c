import torch
import torch.nn.functional as F
from sagan_models import Discriminator, Generator

BATCH_SIZE = 2
IMAGE_SIZE = 64
NOISE_DIM = 21

torch.manual_seed(0)
generator = Generator(BATCH_SIZE, IMAGE_SIZE, NOISE_DIM, conv_dim=8)
critic = Discriminator(BATCH_SIZE, IMAGE_SIZE, conv_dim=8)
g_optimizer = torch.optim.Adam([p for p in generator.parameters() if p.requires_grad], 1e-3)
d_optimizer = torch.optim.Adam([p for p in critic.parameters() if p.requires_grad], 4e-3)

for step in range(2):
    real = torch.rand(BATCH_SIZE, 3, IMAGE_SIZE, IMAGE_SIZE) * 2 - 1
    noise = torch.randn(BATCH_SIZE, NOISE_DIM)
    fake, _, _ = generator(noise)

    real_score, _, _ = critic(real)
    fake_score, _, _ = critic(fake.detach())
    d_loss = F.relu(1 - real_score).mean() + F.relu(1 + fake_score).mean()
    d_optimizer.zero_grad()
    d_loss.backward()
    d_optimizer.step()

    g_loss = -critic(fake)[0].mean()
    g_optimizer.zero_grad()
    g_loss.backward()
    g_optimizer.step()
    print(f"step {step}: critic {d_loss.item():.5f}, generator {g_loss.item():.5f}")
