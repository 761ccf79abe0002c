import torch

torch.zeros(1).topk(2)
