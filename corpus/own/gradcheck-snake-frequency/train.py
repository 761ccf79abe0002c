"""A periodic activation with a hand-written backward, checked before it is used."""
import torch
import torch.nn.functional as F
from torch import nn
from torch.autograd import gradcheck


class Ripple(torch.autograd.Function):
    """x + sin(frequency * x) ** 2, without keeping the intermediate values."""

    @staticmethod
    def forward(ctx, x, frequency):
        ctx.save_for_backward(x, frequency)
        return x + torch.sin(frequency * x).square()

    @staticmethod
    def backward(ctx, grad):
        x, frequency = ctx.saved_tensors
        slope = torch.sin(2 * frequency * x)
        grad_x = grad * (1 + slope)
        grad_frequency = (grad * slope * x).sum(0)
        return grad_x, grad_frequency


class Vocoder(nn.Module):
    def __init__(self, width=6):
        super().__init__()
        self.inner, self.outer = nn.Linear(1, width), nn.Linear(width, 1)
        self.frequency = nn.Parameter(torch.ones(width))

    def forward(self, time):
        return self.outer(Ripple.apply(self.inner(time), self.frequency))


def check(frequency):
    x = torch.randn(5, len(frequency), dtype=torch.float64, requires_grad=True)
    gradcheck(Ripple.apply, (x, frequency.detach().double().requires_grad_()))


torch.manual_seed(20)
model = Vocoder()
check(model.frequency)
optimizer = torch.optim.SGD(model.parameters(), lr=0.05)
for step in range(30):
    time = 4 * torch.rand(64, 1) - 2
    loss = F.mse_loss(model(time), torch.sin(3 * time))
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print(f"loss {loss.item():.4f}")
check(model.frequency)
