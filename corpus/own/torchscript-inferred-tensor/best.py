import torch


@torch.jit.script
def relax(temperature):
    return temperature


relax(1.0)
