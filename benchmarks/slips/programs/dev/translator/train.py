import json

import torch
import torch.nn.functional as F
from transformer.Models import Transformer

PAD = 0


def make_batch(batch_size):
    source = torch.randint(1, 43, (13, batch_size))
    target = torch.randint(1, 29, (10, batch_size))
    source[-2:, 0] = PAD
    return source.transpose(0, 1), target.transpose(0, 1)


def shift(target):
    given = target[:, :-1]
    gold = target[:, 1:].contiguous()
    return given, gold.view(-1)


with open("config.json") as file:
    config = json.load(file)
torch.manual_seed(0)
model = Transformer(src_pad_idx=PAD, trg_pad_idx=PAD, emb_src_trg_weight_sharing=False, **config)
optimizer = torch.optim.Adam(model.parameters(), lr=1e-2)
for step in range(3):
    source, target = make_batch(5)
    given, gold = shift(target)
    optimizer.zero_grad()
    scores = model(source, given)
    loss = F.cross_entropy(scores, gold, ignore_index=PAD, label_smoothing=0.1)
    loss.backward()
    optimizer.step()
    best = scores.max(1)[1]
    print(f"step {step}: loss {loss.item():.5f}, {best.eq(gold).sum().item()} words right")
