import numpy as np
import torch
from torch.utils.data import Dataset


class Photos(Dataset):
    def __init__(self, count, seed):
        rng = np.random.default_rng(seed)
        self.images = rng.integers(256, size=(count, 16, 16, 3), dtype=np.uint8)
        self.labels = np.arange(count) % 7

    def __len__(self):
        return len(self.labels)

    def __getitem__(self, index):
        image = self.images[index].astype(np.float32) / 255
        image = image - image.mean(axis=(0, 1), keepdims=True)
        image = torch.from_numpy(image).permute(2, 0, 1)
        return image, torch.tensor(self.labels[index], dtype=torch.long)
