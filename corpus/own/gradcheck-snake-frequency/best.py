import torch


class Ripple(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, frequency):
        ctx.save_for_backward(x, frequency)
        return x + torch.sin(frequency * x).square()

    @staticmethod
    def backward(ctx, grad):
        x, frequency = ctx.saved_tensors
        return grad * (1 + torch.sin(2 * frequency * x)), None


x = torch.ones(1, dtype=torch.float64, requires_grad=True)
torch.autograd.gradcheck(Ripple.apply, (x, torch.tensor([2.0])))
