from types import SimpleNamespace

import torch
import torch.nn.functional as F
from lstnet import Model

SERIES = 7

args = SimpleNamespace(
    cuda=False,
    window=26,
    hidRNN=13,
    hidCNN=11,
    hidSkip=5,
    CNN_kernel=6,
    skip=4,
    highway_window=9,
    dropout=0.0,
    output_fun=None,
)
torch.manual_seed(0)
model = Model(args, SimpleNamespace(m=SERIES))
optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
for step in range(2):
    past = torch.randn(3, args.window, SERIES)
    loss = F.l1_loss(model(past), past[:, -1])
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    print(f"step {step}: loss {loss.item():.5f}")
