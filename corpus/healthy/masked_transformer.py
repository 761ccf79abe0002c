"""A causal transformer with dropout, padding masks, and -inf in its attention scores."""
import hashlib

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)


class Reader(nn.Module):
    def __init__(self):
        super().__init__()
        self.tokens = nn.Embedding(30, 16)
        self.positions = nn.Parameter(0.1 * torch.randn(10, 16))
        layer = nn.TransformerEncoderLayer(16, 4, 32, dropout=0.1, batch_first=True)
        self.encoder = nn.TransformerEncoder(layer, 2, enable_nested_tensor=False)
        self.score, self.out = nn.Linear(16, 1), nn.Linear(16, 2)

    def forward(self, tokens):
        padding = torch.zeros(tokens.shape).masked_fill(tokens == 0, float("-inf"))
        causal = nn.Transformer.generate_square_subsequent_mask(tokens.size(1))
        h = self.encoder(self.tokens(tokens) + self.positions, mask=causal, src_key_padding_mask=padding)
        scores = self.score(h).squeeze(-1).masked_fill(tokens == 0, float("-inf"))
        weights = F.dropout(scores.softmax(-1), 0.1, self.training)
        return self.out((weights[..., None] * h).sum(1))


model = Reader()
optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3)
for step in range(10):
    tokens = torch.randint(1, 30, (8, 10)) * (torch.arange(10) < torch.randint(3, 11, (8, 1)))
    loss = F.cross_entropy(model(tokens), tokens[:, 0] % 2)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()

model.eval()
with torch.no_grad():
    print(f"loss {F.cross_entropy(model(tokens), tokens[:, 0] % 2).item():.4f}")

weights = b"".join(p.detach().numpy().tobytes() for p in model.parameters())
print("weights", hashlib.sha256(weights).hexdigest())
