import torch
import yaml
from data import Photos
from torch import nn
from torch.utils.data import DataLoader
from vit import ViT


@torch.no_grad()
def evaluate(model, loader):
    model.eval()
    predictions, labels = [], []
    for images, wanted in loader:
        _, predicted = model(images).max(1)
        predictions.append(predicted)
        labels.append(wanted)
    predictions = torch.cat(predictions)
    labels = torch.cat(labels)
    return (predictions == labels).float().mean().item()


with open("config.yaml") as file:
    config = yaml.safe_load(file)
torch.manual_seed(0)
model = ViT(**config["model"])
criterion = nn.CrossEntropyLoss()
optimizer = torch.optim.Adam(model.parameters(), lr=1e-2)
for images, labels in DataLoader(Photos(18, seed=0), batch_size=config["batch_size"]):
    loss = criterion(model(images), labels)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    print(f"loss {loss.item():.5f}")
print(f"accuracy {evaluate(model, DataLoader(Photos(9, seed=1), batch_size=5)):.3f}")
