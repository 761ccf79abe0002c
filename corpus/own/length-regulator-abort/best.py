import framewise
import torch

framewise.owners(torch.tensor([-1]))
