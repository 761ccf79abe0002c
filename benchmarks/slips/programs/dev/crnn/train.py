import numpy as np
import torch
from crnn import CRNN
from torch.utils.data import DataLoader, Dataset

ALPHABET = "0123456789abcdef"


class Plates(Dataset):
    def __len__(self):
        return 10

    def __getitem__(self, index):
        rng = np.random.default_rng(index)
        picture = torch.from_numpy(rng.random((32, 44), dtype=np.float32)).unsqueeze(0)
        text = rng.choice(list(ALPHABET), 2 + index % 3)
        return picture, torch.tensor([ALPHABET.index(letter) + 1 for letter in text])


def collate(samples):
    pictures, texts = zip(*samples, strict=True)
    lengths = torch.tensor([len(text) for text in texts])
    return torch.stack(pictures), torch.cat(texts), lengths


torch.manual_seed(0)
n_classes = len(ALPHABET) + 1
model = CRNN(32, 1, n_classes, 9)
criterion = torch.nn.CTCLoss()
optimizer = torch.optim.Adadelta(model.parameters())
for pictures, texts, lengths in DataLoader(Plates(), batch_size=5, collate_fn=collate):
    scores = model(pictures).log_softmax(2)
    frames = torch.full((pictures.size(0),), scores.size(0), dtype=torch.long)
    loss = criterion(scores, texts, frames, lengths)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    print(f"loss {loss.item():.5f}")
