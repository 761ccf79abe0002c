import json

import torch
import torch.nn.functional as F
from models.model import Informer

with open("config.json") as file:
    config = json.load(file)
torch.manual_seed(0)
model = Informer(**config, factor=2, e_layers=2, d_layers=1, embed="timeF", device=torch.device("cpu"))
optimizer = torch.optim.Adam(model.parameters(), lr=1e-2)
past, known, ahead = config["seq_len"], config["label_len"], config["out_len"]
for step in range(2):
    series, clock = torch.randn(3, past + ahead, 7), torch.rand(3, past + ahead, 4)
    wanted = series[:, past:]
    prompt = torch.cat([series[:, past - known : past], torch.zeros_like(wanted)], dim=1)
    forecast = model(series[:, :past], clock[:, :past], prompt, clock[:, past - known :])
    loss = F.mse_loss(forecast, wanted)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    print(f"step {step}: loss {loss.item():.5f}")
