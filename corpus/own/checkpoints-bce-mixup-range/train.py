"""Multi-label tagger for bags of words, with mixup after a warm-up."""
from pathlib import Path

import torch
from torch import nn

WORDS, TAGS, BAG = 300, 12, 9
EPOCHS, WARMUP, STEPS, BATCH = 5, 2, 15, 32
CHECKPOINTS = Path("checkpoints")


class Tagger(nn.Module):
    def __init__(self, width=48):
        super().__init__()
        self.bag = nn.EmbeddingBag(WORDS, width, mode="mean")
        self.head = nn.Sequential(nn.PReLU(), nn.Linear(width, TAGS), nn.Sigmoid())


def batch():
    words = torch.randint(WORDS, (BATCH, BAG))
    tags = torch.zeros(BATCH, TAGS)
    tags[torch.arange(BATCH)[:, None], words[:, :3] % TAGS] = 1.0
    return words, tags


def mixup(features, tags, weight=0.3):
    other = torch.randperm(len(tags))
    features = torch.lerp(features, features[other], weight)
    tags = tags + weight * tags[other]
    return features, tags


def save(model, optimizer, epoch):
    CHECKPOINTS.mkdir(exist_ok=True)
    state = {"model": model.state_dict(), "optimizer": optimizer.state_dict(), "epoch": epoch}
    torch.save(state, CHECKPOINTS / f"epoch{epoch}.pt")
    torch.save(state, CHECKPOINTS / "last.pt")


def main():
    torch.manual_seed(1)
    model = Tagger()
    optimizer = torch.optim.Adagrad(model.parameters(), lr=0.1)
    criterion = nn.BCELoss()
    for epoch in range(EPOCHS):
        for _ in range(STEPS):
            words, tags = batch()
            features = model.bag(words)
            if epoch >= WARMUP:
                features, tags = mixup(features, tags)
            loss = criterion(model.head(features), tags)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        print(f"epoch {epoch} loss {loss.item():.4f}")
        save(model, optimizer, epoch)


if __name__ == "__main__":
    main()
