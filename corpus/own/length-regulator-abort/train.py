"""Phonemes to spectrogram frames, with a length regulator driven by forced alignments."""
import framewise
import torch
import torch.nn.functional as F
from torch import nn

PHONEMES, WIDTH, MELS, LENGTH = 30, 16, 10, 7
JITTER_FROM, STEPS = 20, 120


class Synthesiser(nn.Module):
    def __init__(self):
        super().__init__()
        self.phonemes = nn.Embedding(PHONEMES, WIDTH)
        self.decoder = nn.RNN(WIDTH, WIDTH)
        self.mel = nn.Linear(WIDTH, MELS)

    def forward(self, text, durations):
        h = self.phonemes(text)[framewise.owners(durations)]
        return self.mel(self.decoder(h)[0])


def utterance(voice):
    text = torch.randint(PHONEMES, (LENGTH,))
    durations = torch.randint(3, 6, (LENGTH,))
    durations[0] = torch.randint(3, ())  # leading silence, often trimmed away
    return text, durations.cumsum(0), voice[text].repeat_interleave(durations, dim=0)


def jitter(ends):
    shift = torch.randint(-1, 2, ends.shape)
    shift[-1] = 0
    return ends + shift


def main():
    torch.manual_seed(12)
    voice = torch.randn(PHONEMES, MELS)
    model = Synthesiser()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.3)
    for step in range(STEPS):
        text, ends, target = utterance(voice)
        if step >= JITTER_FROM:
            ends = jitter(ends)
        durations = ends.diff(prepend=ends.new_zeros(1))
        loss = F.l1_loss(model(text, durations), target)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if step % 10 == 0:
            print(f"step {step} loss {loss.item():.3f}", flush=True)


if __name__ == "__main__":
    main()
