import torch
import torch.nn.functional as F
import yaml
from vqvae import VQVAE

with open("config.yaml") as file:
    config = yaml.safe_load(file)
torch.manual_seed(0)
model = VQVAE(**config["model"])
optimizer = torch.optim.Adam(model.parameters(), lr=1e-2)
for step in range(3):
    images = torch.rand(config["batch_size"], 3, config["size"], config["size"])
    rebuilt, latent_loss = model(images)
    loss = F.mse_loss(rebuilt, images) + 0.25 * latent_loss.mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    print(f"step {step}: loss {loss.item():.6f}")
