"""Speaker embeddings with an additive angular margin."""
import torch
import torch.nn.functional as F
from torch import nn

BANDS, WIDTH, SPEAKERS = 20, 8, 6
MARGIN, SCALE, STEPS = 0.2, 4.0, 120


class AngularHead(nn.Module):
    def __init__(self):
        super().__init__()
        self.centres = nn.Parameter(0.05 * torch.randn(SPEAKERS, WIDTH))

    def forward(self, features, speaker):
        cosine = F.normalize(features) @ self.centres.t()
        angle = torch.acos(cosine)
        angle = angle + MARGIN * F.one_hot(speaker, SPEAKERS)
        return SCALE * angle.cos()


def clips(voices, size=32):
    speaker = torch.randint(SPEAKERS, (size,))
    return voices[speaker] + 0.5 * torch.randn(size, BANDS), speaker


def main():
    torch.manual_seed(16)
    voices = torch.randn(SPEAKERS, BANDS)
    encoder = nn.Sequential(nn.Linear(BANDS, 32), nn.LeakyReLU(), nn.Linear(32, WIDTH))
    head = AngularHead()
    optimizer = torch.optim.SGD([*encoder.parameters(), *head.parameters()], lr=0.1)
    for step in range(STEPS):
        spectra, speaker = clips(voices)
        loss = F.cross_entropy(head(encoder(spectra), speaker), speaker)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if step % 10 == 0:
            print(f"step {step} loss {loss.item():.4f}")


if __name__ == "__main__":
    main()
