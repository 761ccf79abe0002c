"""Learn a delayed response from a rolling stack of the last observations."""
import torch
import torch.nn.functional as F
from torch import nn

DEPTH, PLANTS, SENSORS, DELAY, STEPS = 4, 16, 8, 3, 40


@torch.compile
def age(history):
    """Make room for the newest frame at the front."""
    history[1:] = history[:-1].clone()
    return history


class Controller(nn.Module):
    def __init__(self):
        super().__init__()
        self.mix = nn.Linear(DEPTH * SENSORS, 24)
        self.act = nn.Linear(24, 1)

    def forward(self, history):
        stacked = history.permute(1, 0, 2).flatten(1)
        return self.act(torch.tanh(self.mix(stacked))).squeeze(1)


def main():
    torch.manual_seed(17)
    model = Controller()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    frames = torch.randn(DEPTH + STEPS, PLANTS, SENSORS)
    history = frames[:DEPTH].flip(0)
    for step in range(STEPS):
        history = age(history)
        history[0] = frames[DEPTH + step]
        response = frames[DEPTH + step - DELAY].mean(1)
        loss = F.mse_loss(model(history), response)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if step % 10 == 0:
            print(f"step {step} loss {loss.item():.4f}")


if __name__ == "__main__":
    main()
