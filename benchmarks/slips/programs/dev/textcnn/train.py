"""Trains a convolutional and a recurrent classifier of reviews side by side."""

import argparse
import random

import torch
import torch.nn.functional as F
from model import CNN_Text
from torch import nn
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import DataLoader, Dataset

parser = argparse.ArgumentParser()
parser.add_argument("--embed-num", type=int, default=41)
parser.add_argument("--embed-dim", type=int, default=12)
parser.add_argument("--class-num", type=int, default=5)
parser.add_argument("--kernel-num", type=int, default=7)
parser.add_argument("--kernel-sizes", type=int, nargs="+", default=[2, 3, 4])
parser.add_argument("--dropout", type=float, default=0.2)
parser.add_argument("--static", action="store_true")
args = parser.parse_args()


class Reviews(Dataset):
    def __len__(self):
        return 18

    def __getitem__(self, index):
        words = [random.randint(1, 40) for _ in range(random.randint(8, 15))]
        stars = index % 5 + 1
        return torch.tensor(words), stars - 1


class Recurrent(nn.Module):
    def __init__(self, vocab_size, embed_dim, hidden_size, n_classes):
        super().__init__()
        self.embed = nn.Embedding(vocab_size, embed_dim, padding_idx=0)
        self.lstm = nn.LSTM(embed_dim, hidden_size, batch_first=True, bidirectional=True)
        self.head = nn.Linear(2 * hidden_size, n_classes)

    def forward(self, words):
        states, _ = self.lstm(self.embed(words))
        mask = (words != 0).float()
        lengths = mask.sum(dim=1, keepdim=True)
        total = (states * mask.unsqueeze(-1)).sum(dim=1)
        return self.head(total / lengths)


def collate(rows):
    words = pad_sequence([words for words, _ in rows], batch_first=True)
    labels = torch.tensor([label for _, label in rows])
    return words, labels


random.seed(0)
torch.manual_seed(0)
models = nn.ModuleList([CNN_Text(args), Recurrent(args.embed_num, args.embed_dim, 10, args.class_num)])
optimizer = torch.optim.Adam(models.parameters(), lr=1e-2)
for words, labels in DataLoader(Reviews(), batch_size=6, collate_fn=collate):
    optimizer.zero_grad()
    for model in models:
        loss = F.cross_entropy(model(words), labels)
        loss.backward()
        print(f"{type(model).__name__}: loss {loss.item():.5f}")
    optimizer.step()
