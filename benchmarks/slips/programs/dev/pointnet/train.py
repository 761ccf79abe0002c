import numpy as np
import torch
import torch.nn.functional as F
from pointnet import PointNetDenseCls, feature_transform_regularizer
from torch.utils.data import DataLoader, Dataset

NUM_CLASSES = 7


class Clouds(Dataset):
    def __init__(self, n_points):
        self.n_points = n_points

    def __len__(self):
        return 10

    def __getitem__(self, index):
        rng = np.random.default_rng(index)
        points = rng.normal(size=(self.n_points, 3))
        points = points - points.mean(axis=0)
        parts = rng.integers(7, size=self.n_points)
        return torch.from_numpy(points.astype(np.float32)), torch.from_numpy(parts)


torch.manual_seed(0)
model = PointNetDenseCls(k=NUM_CLASSES, feature_transform=True)
optimizer = torch.optim.Adam(model.parameters(), lr=1e-3)
for points, parts in DataLoader(Clouds(25), batch_size=5):
    optimizer.zero_grad()
    scores, _, feature_transform = model(points.transpose(2, 1))
    scores = scores.view(-1, NUM_CLASSES)
    parts = parts.view(-1)
    loss = F.nll_loss(scores, parts) + 0.001 * feature_transform_regularizer(feature_transform)
    loss.backward()
    optimizer.step()
    print(f"loss {loss.item():.5f}")
