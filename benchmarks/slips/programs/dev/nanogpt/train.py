import numpy as np
import torch
import yaml
from model import GPT, GPTConfig

with open("config.yaml") as file:
    config = yaml.safe_load(file)
torch.manual_seed(0)
tokens = np.random.default_rng(0).integers(config["data"]["vocab_size"], size=900).astype(np.uint16)


def get_batch(context, batch_size):
    starts = torch.randint(len(tokens) - context - 1, (batch_size,))
    windows = [torch.from_numpy(tokens[i : i + context + 1].astype(np.int64)) for i in starts]
    batch = torch.stack(windows)
    return batch[:, :-1], batch[:, 1:].contiguous()


model = GPT(GPTConfig(**config["model"]))
optimizer = model.configure_optimizers(0.1, 1e-2, (0.9, 0.95), "cpu")
for step in range(config["steps"]):
    x, y = get_batch(config["data"]["context"], config["data"]["batch_size"])
    logits, loss = model(x, y)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    print(f"step {step}: loss {loss.item():.5f}")

model.eval()
prompt = torch.tensor([[1, 2, 3, 4], [5, 6, 7, 8]], dtype=torch.long)
print(model.generate(prompt, 3, top_k=7).tolist())
