import numpy as np
import torch
import torch.nn.functional as F
from models import GAT

NODES, WORDS, TOPICS = 23, 14, 5


def citations():
    rng = np.random.default_rng(0)
    features = torch.from_numpy(rng.random((NODES, WORDS))).float()
    links = torch.from_numpy(rng.random((NODES, NODES)) < 0.2)
    adjacency = (links | links.t()).float() + torch.eye(NODES)
    labels = torch.from_numpy(np.arange(NODES) % TOPICS).long()
    return adjacency, features, labels


torch.manual_seed(0)
adjacency, features, labels = citations()
known = torch.arange(17)
model = GAT(WORDS, 6, TOPICS, dropout=0.1, alpha=0.2, nheads=3)
optimizer = torch.optim.Adam(model.parameters(), lr=1e-2)
for epoch in range(3):
    output = model(features, adjacency)
    loss = F.nll_loss(output[known], labels[known])
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    guesses = output.argmax(dim=1)
    print(f"epoch {epoch}: {loss.item():.5f} {guesses.eq(labels).float().mean().item():.3f}")
