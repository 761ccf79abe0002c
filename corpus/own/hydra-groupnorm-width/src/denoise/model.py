from torch import nn


class Denoiser(nn.Module):
    def __init__(self, width, groups):
        super().__init__()
        self.down = nn.Conv1d(1, width, 4, stride=2, padding=1)
        self.mix = nn.Conv1d(width, width, 3, padding=2, dilation=2)
        self.up = nn.ConvTranspose1d(width, width, 4, stride=2, padding=1)
        self.up_norm = nn.GroupNorm(groups, 32)
        self.act = nn.Mish()
        self.out = nn.Conv1d(width, 1, 1)

    def forward(self, noisy):
        h = self.act(self.down(noisy))
        h = h + self.act(self.mix(h))
        h = self.act(self.up_norm(self.up(h)))
        return noisy - self.out(h)
