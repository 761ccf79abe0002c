"""A small mixture of experts, trained in mixed precision."""
import torch
import torch.nn.functional as F
from torch import nn

WIDTH, EXPERTS, BATCH, STEPS = 24, 4, 64, 30


class Experts(nn.Module):
    def __init__(self):
        super().__init__()
        self.router = nn.Linear(WIDTH, EXPERTS)
        self.experts = nn.ModuleList(
            nn.Sequential(nn.Linear(WIDTH, 2 * WIDTH), nn.Hardswish(), nn.Linear(2 * WIDTH, WIDTH))
            for _ in range(EXPERTS)
        )

    def forward(self, x):
        gate, choice = self.router(x).softmax(-1).max(-1)
        out = torch.zeros(x.shape)
        for number, expert in enumerate(self.experts):
            (rows,) = torch.where(choice == number)
            routed = expert(x.index_select(0, rows)) * gate[rows, None]
            out.index_add_(0, rows, routed)
        return x + out


def batch():
    x = torch.randn(BATCH, WIDTH)
    return x, torch.where(x[:, :1] > 0, x.cumsum(1).tanh(), -x)


def main():
    torch.manual_seed(5)
    model = Experts()
    with torch.no_grad():
        x, y = batch()
        print(f"baseline {F.smooth_l1_loss(model(x), y):.4f}")

    optimizer = torch.optim.Adamax(model.parameters(), lr=5e-3)
    for step in range(STEPS):
        x, y = batch()
        with torch.autocast("cpu", dtype=torch.bfloat16):
            loss = F.smooth_l1_loss(model(x), y)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if step % 10 == 0:
            print(f"step {step} loss {loss.item():.4f}")


if __name__ == "__main__":
    main()
