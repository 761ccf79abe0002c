import argparse

import numpy as np
import torch
import torch.nn.functional as F
from model import SASRec

USERS, ITEMS = 6, 43

parser = argparse.ArgumentParser()
parser.add_argument("--maxlen", type=int, default=11)
parser.add_argument("--hidden_units", type=int, default=20)
parser.add_argument("--num_blocks", type=int, default=2)
parser.add_argument("--num_heads", type=int, default=2)
parser.add_argument("--dropout_rate", type=float, default=0.0)
parser.add_argument("--device", default="cpu")
parser.add_argument("--norm_first", action="store_true")
args = parser.parse_args()

torch.manual_seed(0)
np.random.seed(0)
model = SASRec(USERS, ITEMS, args)
optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
users = np.arange(USERS)
for step in range(2):
    history, liked, others = np.random.randint(1, ITEMS + 1, (3, USERS, args.maxlen))
    liked_logits, other_logits = model(users, history, liked, others)
    loss = F.softplus(other_logits - liked_logits).mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    print(f"step {step}: loss {loss.item():.5f}")
scores = model.predict(users[:1], history[:1], list(range(1, 9)))
print(f"best score {scores.max().item():.5f}")
