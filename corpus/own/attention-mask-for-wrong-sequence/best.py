import torch

h, memory = torch.zeros(1, 1), torch.zeros(2, 1)
torch.nn.MultiheadAttention(1, 1)(h, memory, memory, attn_mask=torch.zeros(1, 1))
