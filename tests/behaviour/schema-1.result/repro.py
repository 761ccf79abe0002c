import torch

x = torch.zeros(1, 1)  # was (4, 3), train.py:7
index = torch.ones(1, dtype=torch.long)  # was (4,), train.py:7
torch.nn.functional.cross_entropy(x, index)  # train.py:7
