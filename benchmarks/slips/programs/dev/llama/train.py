import argparse

import numpy as np
import torch
from model import ModelArgs, Transformer
from torch.utils.data import DataLoader, Dataset

parser = argparse.ArgumentParser()
parser.add_argument("--dim", type=int, default=48)
parser.add_argument("--seq-len", type=int, default=11)
parser.add_argument("--vocab-size", type=int, default=53)
parser.add_argument("--batch-size", type=int, default=5)
args = parser.parse_args()


class Stories(Dataset):
    def __init__(self, vocab_size, seq_len):
        self.tokens = np.random.default_rng(0).integers(vocab_size, size=400)
        self.seq_len = seq_len

    def __len__(self):
        return 15

    def __getitem__(self, index):
        start = index * self.seq_len
        chunk = torch.tensor(self.tokens[start : start + self.seq_len + 1], dtype=torch.long)
        return chunk[:-1], chunk[1:]


def main():
    torch.manual_seed(0)
    shape = ModelArgs(
        dim=args.dim,
        n_layers=2,
        n_heads=6,
        n_kv_heads=2,
        vocab_size=args.vocab_size,
        multiple_of=4,
        max_seq_len=16,
    )
    model = Transformer(shape)
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-2)
    loader = DataLoader(Stories(args.vocab_size, args.seq_len), batch_size=args.batch_size)
    for inputs, targets in loader:
        logits = model(inputs, targets)
        model.last_loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        predicted = logits.argmax(dim=-1)
        accuracy = (predicted == targets).float().mean()
        print(f"loss {model.last_loss.item():.5f} accuracy {accuracy:.3f}")
    model.eval()
    print(model.generate(inputs[:, :4], 2, temperature=0.0).tolist())


if __name__ == "__main__":
    main()
