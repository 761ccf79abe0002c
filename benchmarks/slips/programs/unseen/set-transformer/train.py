import torch
import torch.nn.functional as F
from models import SetTransformer

FEATURES, CLUSTERS = 3, 5

torch.manual_seed(0)
model = SetTransformer(FEATURES, CLUSTERS, FEATURES, num_inds=7, dim_hidden=24, num_heads=4, ln=True)
optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
for step in range(2):
    centres = torch.randn(2, CLUSTERS, FEATURES)
    points = centres.repeat(1, 3, 1) + 0.1 * torch.randn(2, 15, FEATURES)
    loss = F.mse_loss(model(points), centres)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    print(f"step {step}: loss {loss.item():.5f}")
