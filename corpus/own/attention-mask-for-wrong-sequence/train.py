"""Simultaneous translation toy: the decoder may look WAIT tokens ahead in the source."""
import torch
import torch.nn.functional as F
from torch import nn

VOCAB, WIDTH, HEADS, WAIT, PAD = 40, 32, 4, 3, 0
CURRICULUM = [(12, 12), (16, 12), (20, 16)]


def wait_mask(length):
    return torch.ones(length, length, dtype=torch.bool).triu(WAIT)


class Decoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.tokens = nn.Embedding(VOCAB, WIDTH, padding_idx=PAD)
        self.cross = nn.MultiheadAttention(WIDTH, HEADS, dropout=0.1, batch_first=True)
        self.norm = nn.RMSNorm(WIDTH)
        self.out = nn.Linear(WIDTH, VOCAB)

    def forward(self, source, target):
        memory, h = self.tokens(source), self.tokens(target)
        mask = wait_mask(target.size(1))
        read, _ = self.cross(h, memory, memory, attn_mask=mask, key_padding_mask=source == PAD)
        return self.out(self.norm(h + read))


def batch(source_length, target_length, size=8):
    source = torch.randint(1, VOCAB, (size, source_length))
    source[::2, -2:] = PAD
    target = source[:, :target_length].flip(0)
    return source, target


def main():
    torch.manual_seed(4)
    model = Decoder()
    optimizer = torch.optim.AdamW(model.parameters(), lr=2e-3)
    for lengths in CURRICULUM:
        for _ in range(20):
            source, target = batch(*lengths)
            logits = model(source, F.pad(target, (1, -1), value=1))
            loss = F.cross_entropy(logits.transpose(1, 2), target, ignore_index=PAD)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        print(lengths, round(loss.item(), 3))


if __name__ == "__main__":
    main()
