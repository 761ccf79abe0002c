"""Train one super-resolution model for each scale, side by side."""
import torch
import torch.multiprocessing as mp
import torch.nn.functional as F
from torch import nn

SCALES, SIDE, STEPS = (2, 3), 24, 30


class Upscaler(nn.Module):
    def __init__(self, scale, width=8):
        super().__init__()
        self.features = nn.Conv2d(1, width, 5, padding=2)
        self.subpixels = nn.Conv2d(width, scale * 2, 3, padding=1)
        self.shuffle = nn.PixelShuffle(scale)

    def forward(self, small):
        return self.shuffle(self.subpixels(F.hardtanh(self.features(small))))


def textures(scale, size=6):
    coarse = torch.rand(size, 1, SIDE // 4, SIDE // 4)
    sharp = F.interpolate(coarse, size=SIDE, mode="bicubic")
    return F.avg_pool2d(sharp, scale), sharp


def train(rank, scales):
    torch.manual_seed(19 + rank)
    torch.set_num_threads(1)
    scale = scales[rank]
    model = Upscaler(scale)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.02)
    for _ in range(STEPS):
        small, sharp = textures(scale)
        loss = F.mse_loss(model(small), sharp)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    print(f"x{scale}: {-10 * loss.log10().item():.1f} dB")


if __name__ == "__main__":
    mp.spawn(train, args=(SCALES,), nprocs=len(SCALES))
