"""A gated patch mixer, pre-trained small and fine-tuned at a higher resolution."""
import torch
import torch.nn.functional as F
from torch import nn

PATCH, PATCHES, WIDTH, HEADS, CLASSES = 4, 16, 24, 3, 4
STAGES = [("pretrain", 16, 15), ("finetune", 20, 15)]


class Mixer(nn.Module):
    def __init__(self):
        super().__init__()
        self.patches = nn.Unfold(PATCH, stride=PATCH)
        self.embed = nn.Linear(3 * PATCH * PATCH, WIDTH)
        self.gate = nn.Parameter(torch.zeros(HEADS, 1))
        self.classify = nn.Linear(WIDTH, CLASSES)

    def forward(self, images):
        tokens = self.embed(self.patches(images).transpose(1, 2))
        heads = tokens.view(len(images), PATCHES, HEADS, WIDTH // HEADS)
        context = heads.amax(1, keepdim=True)
        heads = heads + self.gate.sigmoid() * context
        return self.classify(F.celu(heads).flatten(2).mean(1))


def batch(side, size=10):
    label = torch.randint(CLASSES, (size,))
    stripes = torch.sin(torch.arange(side) * (label[:, None] + 1) * 0.7)
    return stripes[:, None, None] + 0.3 * torch.randn(size, 3, side, side), label


def main():
    torch.manual_seed(9)
    model = Mixer()
    optimizer = torch.optim.Adadelta(model.parameters())
    for stage, side, steps in STAGES:
        for _ in range(steps):
            images, label = batch(side)
            loss = F.cross_entropy(model(images), label)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        print(f"{stage}: loss {loss.item():.3f}")


if __name__ == "__main__":
    main()
