import json

import numpy as np
import torch
import torch.nn.functional as F
from dice_score import dice_loss
from torch import nn
from torch.utils.data import DataLoader, Dataset
from unet import UNet


class Scans(Dataset):
    def __len__(self):
        return 4

    def __getitem__(self, index):
        rng = np.random.default_rng(index)
        pixels = rng.integers(255, size=(34, 40, 3))
        mask = rng.integers(5, size=(34, 40))
        image = torch.from_numpy(pixels / 255).permute(2, 0, 1).float()
        return {"image": image, "mask": torch.from_numpy(mask).long()}


def compute_loss(logits, masks, n_classes):
    probabilities = F.softmax(logits, dim=1)
    wanted = F.one_hot(masks, n_classes).permute(0, 3, 1, 2).float()
    return criterion(logits, masks) + dice_loss(probabilities, wanted, multiclass=True)


with open("config.json") as file:
    config = json.load(file)
torch.manual_seed(0)
model = UNet(n_channels=config["channels"], n_classes=config["classes"])
criterion = nn.CrossEntropyLoss()
optimizer = torch.optim.RMSprop(model.parameters(), lr=1e-3)
for batch in DataLoader(Scans(), batch_size=config["batch_size"]):
    logits = model(batch["image"])
    loss = compute_loss(logits, batch["mask"], model.n_classes)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    predicted = logits.argmax(dim=1)
    print(f"loss {loss.item():.5f} pixels right {(predicted == batch['mask']).sum().item()}")
