import torch


def age(history):
    history[1:] = history[:-1].clone()
    return history


torch.manual_seed(0)
history = torch.randn(3)
torch.testing.assert_close(torch.compile(age)(history.clone()), age(history.clone()))
