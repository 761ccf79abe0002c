import numpy as np
import torch
import yaml
from models.vanilla_vae import VanillaVAE
from torch.utils.data import DataLoader, Dataset


class Faces(Dataset):
    def __init__(self, size):
        self.size = size

    def __len__(self):
        return 10

    def __getitem__(self, index):
        pixels = np.random.default_rng(index).uniform(-1, 1, (self.size, self.size, 3))
        return torch.tensor(pixels, dtype=torch.float32).permute(2, 0, 1)


with open("config.yaml") as file:
    config = yaml.safe_load(file)
torch.manual_seed(0)
model = VanillaVAE(**config["model"])
optimizer = torch.optim.Adam(model.parameters(), lr=5e-3)
for faces in DataLoader(Faces(config["data"]["image_size"]), batch_size=config["data"]["batch_size"]):
    results = model(faces)
    losses = model.loss_function(*results, M_N=config["kld_weight"])
    optimizer.zero_grad()
    losses["loss"].backward()
    optimizer.step()
    print({name: round(value.item(), 5) for name, value in losses.items()})

model.eval()
with torch.no_grad():
    print(f"samples: mean {model.sample(7, 'cpu').mean():.5f}")
