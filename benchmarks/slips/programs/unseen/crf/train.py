import torch
from crf import CRF
from torch import nn

WORDS, TAGS = 29, 5


class Tagger(nn.Module):
    def __init__(self, words, width, hidden, tags):
        super().__init__()
        self.embed = nn.Embedding(words, width)
        self.lstm = nn.LSTM(width, hidden, batch_first=True, bidirectional=True)
        self.emit = nn.Linear(2 * hidden, tags)
        self.crf = CRF(tags, batch_first=True)

    def emissions(self, tokens):
        states, _ = self.lstm(self.embed(tokens))
        return self.emit(states)


torch.manual_seed(0)
model = Tagger(WORDS, 10, 8, TAGS)
optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
mask = torch.arange(7) < torch.tensor([[7], [4], [6]])
for step in range(2):
    tokens = torch.randint(WORDS, (3, 7))
    tags = torch.randint(TAGS, (3, 7))
    loss = -model.crf(model.emissions(tokens), tags, mask)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    print(f"step {step}: loss {loss.item():.5f}")
print(model.crf.decode(model.emissions(tokens), mask))
