"""A discrete autoencoder with an annealed, scripted Gumbel relaxation."""
import torch
import torch.nn.functional as F
from torch import nn

PIXELS, SLOTS, CODES = 36, 4, 6
STEPS, DECAY, FLOOR = 80, 0.95, 0.45


@torch.jit.script
def relax(logits, temperature):
    uniform = torch.rand_like(logits).clamp(1e-6, 1 - 1e-6)
    gumbel = -torch.log(-torch.log(uniform))
    return torch.softmax((logits + gumbel) / temperature, dim=-1)


class Autoencoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.encode = nn.Sequential(nn.Linear(PIXELS, SLOTS * CODES), nn.Unflatten(1, (SLOTS, CODES)))
        self.decode = nn.Sequential(nn.Flatten(), nn.Linear(SLOTS * CODES, PIXELS))

    def forward(self, images, temperature):
        return self.decode(relax(self.encode(images), temperature))


def main():
    torch.manual_seed(14)
    glyphs = (torch.rand(10, PIXELS) > 0.5).float()
    model = Autoencoder()
    optimizer = torch.optim.SGD(model.parameters(), lr=1.0)
    temperature = torch.tensor(2.0)
    for step in range(STEPS):
        images = glyphs[torch.randint(len(glyphs), (32,))]
        loss = F.binary_cross_entropy_with_logits(model(images, temperature), images)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        temperature = max(temperature * DECAY, FLOOR)
        if step % 10 == 0:
            print(f"step {step} loss {loss.item():.4f} temperature {float(temperature):.2f}")


if __name__ == "__main__":
    main()
