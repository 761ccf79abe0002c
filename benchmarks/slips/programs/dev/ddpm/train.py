import copy

import torch
import yaml
from diffusion import GaussianDiffusionTrainer
from model import UNet


@torch.no_grad()
def follow(average, model, decay):
    for slow, fast in zip(average.parameters(), model.parameters(), strict=True):
        slow.lerp_(fast, 1 - decay)


with open("config.yaml") as file:
    config = yaml.safe_load(file)
torch.manual_seed(0)
model = UNet(**config["model"])
average = copy.deepcopy(model)
trainer = GaussianDiffusionTrainer(model, 1e-4, 0.02, config["timesteps"])
optimizer = torch.optim.Adam(model.parameters(), lr=2e-2)
size = config["image_size"]
for step in range(3):
    images = torch.rand(config["batch_size"], config["channels"], size, size)
    optimizer.zero_grad()
    loss = trainer(images).mean()
    loss.backward()
    optimizer.step()
    follow(average, model, 0.99)
    print(f"step {step}: loss {loss.item():.6f}")
