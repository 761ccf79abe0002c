"""An echo-state forecaster whose scan is scripted for speed."""
import torch
import torch.nn.functional as F
from torch import nn

SENSORS, UNITS, HISTORY = 3, 20, 12


@torch.jit.script
def scan(series: torch.Tensor, read: torch.Tensor, loop: torch.Tensor, leak: float) -> torch.Tensor:
    state = series.new_zeros([series.size(0), loop.size(0)])
    for frame in series.split(1, dim=1):
        now = frame.squeeze()
        drive = state @ loop + torch.mm(now, read)
        state = (1 - leak) * state + leak * drive.tanh()
    return state


class Forecaster(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("read", torch.randn(SENSORS, UNITS))
        self.register_buffer("loop", 0.9 * nn.init.orthogonal_(torch.empty(UNITS, UNITS)))
        self.out = nn.Linear(UNITS, SENSORS)

    def forward(self, series):
        return self.out(scan(series, self.read, self.loop, 0.4))


def windows(count):
    phase = 6.28 * torch.rand(count, 1, SENSORS)
    waves = torch.sin(phase + 0.4 * torch.arange(HISTORY + 1)[:, None])
    return waves[:, :-1], waves[:, -1]


def main():
    torch.manual_seed(15)
    model = Forecaster()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for _ in range(25):
        series, following = windows(16)
        loss = F.mse_loss(model(series), following)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    print(f"trained to {loss.item():.4f}")

    with torch.no_grad():
        series, following = windows(1)
        print("forecast", model(series), "actual", following)


if __name__ == "__main__":
    main()
