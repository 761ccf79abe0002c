import torch

entities = torch.nn.Embedding(1, 1, sparse=True)
entities(torch.tensor([0])).backward()
torch.optim.RAdam(entities.parameters()).step()
