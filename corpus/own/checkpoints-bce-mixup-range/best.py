import torch

torch.nn.BCELoss()(torch.zeros(1), torch.tensor([2.0]))
