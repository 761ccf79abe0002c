import torch
import torch.nn.functional as F
from shufflenet import ShuffleNetV2

torch.manual_seed(0)
net = ShuffleNetV2(0.5)
optimizer = torch.optim.SGD(net.parameters(), lr=0.01)
for step in range(2):
    images = torch.randn(5, 3, 32, 32)
    targets = torch.randint(10, (5,))
    loss = F.cross_entropy(net(images), targets)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    print(f"step {step}: loss {loss.item():.5f}")
