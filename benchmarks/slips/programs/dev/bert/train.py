import random

import torch
from model import BERT
from model.language_model import BERTLM
from torch import nn
from torch.utils.data import DataLoader, Dataset


class Pairs(Dataset):
    def __init__(self, vocab_size, seq_len):
        self.vocab_size, self.seq_len = vocab_size, seq_len

    def __len__(self):
        return 15

    def __getitem__(self, index):
        words = [random.randrange(2, self.vocab_size) for _ in range(random.randint(8, self.seq_len))]
        padding = [0] * (self.seq_len - len(words))
        segments = [1] * 4 + [2] * (len(words) - 4)
        masked = [1 if place % 3 == 0 else word for place, word in enumerate(words)]
        return {
            "input": torch.tensor(masked + padding),
            "label": torch.tensor(words + padding),
            "segment": torch.tensor(segments + padding),
            "is_next": index % 2,
        }


def main(vocab_size=47, hidden=28):
    random.seed(0)
    torch.manual_seed(0)
    model = BERTLM(BERT(vocab_size, hidden=hidden, n_layers=1, attn_heads=4), vocab_size)
    optimizer = torch.optim.Adam(model.parameters(), lr=1e-2)
    criterion = nn.NLLLoss(ignore_index=0)
    for batch in DataLoader(Pairs(vocab_size, 12), batch_size=5):
        next_scores, word_scores = model(batch["input"], batch["segment"])
        word_scores = word_scores.transpose(1, 2)
        loss = criterion(next_scores, batch["is_next"]) + criterion(word_scores, batch["label"])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        print(f"loss {loss.item():.5f}")


main()
