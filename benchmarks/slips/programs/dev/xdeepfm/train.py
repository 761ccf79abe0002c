import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset
from xdfm import ExtremeDeepFactorizationMachineModel


class Clicks(Dataset):
    def __init__(self, count):
        rng = np.random.default_rng(0)
        self.field_dims = [9, 4, 13]
        self.fields = np.stack([rng.integers(size, size=count) for size in self.field_dims], axis=1)
        self.clicked = rng.integers(2, size=count)

    def __len__(self):
        return len(self.clicked)

    def __getitem__(self, index):
        return self.fields[index], self.clicked[index]


torch.manual_seed(0)
clicks = Clicks(21)
model = ExtremeDeepFactorizationMachineModel(clicks.field_dims, 5, (11, 8), 0.1, (12, 10))
optimizer = torch.optim.Adam(model.parameters(), lr=1e-2)
criterion = torch.nn.BCELoss()
for fields, clicked in DataLoader(clicks, batch_size=7):
    chances = model(fields)
    loss = criterion(chances, clicked.float())
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    print(f"loss {loss.item():.5f}")
