import torch
import torch.nn.functional as F
from convlstm import ConvLSTM
from torch import nn
from torch.utils.data import DataLoader, Dataset


class Radar(Dataset):
    def __len__(self):
        return 10

    def __getitem__(self, index):
        frames = torch.rand(5, 9, 11, 2)
        frames = frames.permute(0, 3, 1, 2)
        return frames[:-1], frames[-1]


class Nowcaster(nn.Module):
    def __init__(self, bands, widths):
        super().__init__()
        self.memory = ConvLSTM(bands, widths, (3, 3), len(widths), batch_first=True)
        self.head = nn.Conv2d(widths[-1], bands, kernel_size=3, padding=1)

    def forward(self, past):
        outputs, _ = self.memory(past)
        last = outputs[0][:, -1]
        return self.head(last)


torch.manual_seed(0)
model = Nowcaster(2, [6, 7])
optimizer = torch.optim.Adam(model.parameters(), lr=1e-2)
for past, future in DataLoader(Radar(), batch_size=5):
    forecast = model(past)
    loss = F.binary_cross_entropy_with_logits(forecast, future)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    print(f"loss {loss.item():.5f}")
