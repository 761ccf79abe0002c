import random

import torch
import torch.nn.functional as F
from model import Decoder, Encoder, Seq2Seq
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import DataLoader

SOURCE_VOCAB = 31
TARGET_VOCAB = 23
EMBED_SIZE = 10
HIDDEN_SIZE = 14


def sentence(vocab, longest):
    return [random.randrange(1, vocab) for _ in range(random.randint(longest - 2, longest))]


def collate(pairs):
    sources = pad_sequence([torch.tensor(source) for source, _ in pairs])
    targets = pad_sequence([torch.tensor(target) for _, target in pairs])
    return sources, targets


def train(model, loader, optimizer):
    model.train()
    for source, target in loader:
        optimizer.zero_grad()
        output = model(source, target)
        scores = output[1:].view(-1, TARGET_VOCAB)
        wanted = target[1:].reshape(-1)
        loss = F.nll_loss(scores, wanted, ignore_index=0)
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 10.0)
        optimizer.step()
        print(f"loss {loss.item():.5f}")


random.seed(0)
torch.manual_seed(0)
pairs = [(sentence(SOURCE_VOCAB, 9), sentence(TARGET_VOCAB, 5)) for _ in range(12)]
encoder = Encoder(SOURCE_VOCAB, EMBED_SIZE, HIDDEN_SIZE, n_layers=2)
decoder = Decoder(EMBED_SIZE, HIDDEN_SIZE, TARGET_VOCAB, n_layers=1, dropout=0.0)
model = Seq2Seq(encoder, decoder)
loader = DataLoader(pairs, batch_size=6, collate_fn=collate)
train(model, loader, torch.optim.Adam(model.parameters(), lr=1e-2))
