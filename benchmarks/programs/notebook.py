import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

torch.manual_seed(0)

# %%
labels = torch.randint(10, (4096,))
images = torch.randn(10, 1, 28, 28)[labels] + 3 * torch.randn(4096, 1, 28, 28)
loader = DataLoader(TensorDataset(images, labels), batch_size=64, shuffle=True)

# %%
model = nn.Sequential(
    nn.Conv2d(1, 16, 3),
    nn.ReLU(),
    nn.MaxPool2d(2),
    nn.Conv2d(16, 32, 3),
    nn.ReLU(),
    nn.MaxPool2d(2),
    nn.Flatten(),
    nn.Linear(32 * 5 * 5, 10),
)
optimizer = torch.optim.Adam(model.parameters(), lr=1e-3)

# %%
for epoch in range(3):
    for batch, label in loader:
        loss = nn.functional.cross_entropy(model(batch), label)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    print(f"epoch {epoch} loss {loss.item():.3f}")

# %%
with torch.no_grad():
    correct = sum((model(batch).argmax(1) == label).sum() for batch, label in loader)
print(f"accuracy {correct / len(labels):.3f}")
