import torch
import torch.nn.functional as F
from models import DecoderWithAttention
from torch.nn.utils.rnn import pack_padded_sequence

WORDS, CHANNELS = 37, 22

torch.manual_seed(0)
decoder = DecoderWithAttention(13, 10, 18, WORDS, encoder_dim=CHANNELS, dropout=0.0)
optimizer = torch.optim.Adam(decoder.parameters(), lr=0.01)
for step in range(2):
    features = torch.randn(5, 3, 3, CHANNELS)
    captions = torch.randint(WORDS, (5, 7))
    lengths = torch.tensor([[4], [7], [5], [3], [6]])
    scores, ordered, decoded, alphas, _ = decoder(features, captions, lengths)
    scores = pack_padded_sequence(scores, decoded, batch_first=True).data
    targets = pack_padded_sequence(ordered[:, 1:], decoded, batch_first=True).data
    loss = F.cross_entropy(scores, targets) + ((1 - alphas.sum(dim=1)) ** 2).mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    print(f"step {step}: loss {loss.item():.5f}")
