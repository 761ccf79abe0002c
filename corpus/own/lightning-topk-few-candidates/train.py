"""Two-tower retrieval with in-batch negatives."""
import lightning as L
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

FEATURES, RECALL_AT = 20, 10


def pairs(count):
    queries = torch.randn(count, FEATURES)
    return TensorDataset(queries, queries.roll(3, 1) + 0.2 * torch.randn(count, FEATURES))


def tower(width):
    return nn.Sequential(nn.Linear(FEATURES, 2 * width), nn.GLU(), nn.Linear(width, width))


class Retriever(L.LightningModule):
    def __init__(self, width=24, temperature=0.1):
        super().__init__()
        self.query, self.document = tower(width), tower(width)
        self.temperature = temperature

    def forward(self, queries, documents):
        q, d = self.query(queries), self.document(documents)
        return F.cosine_similarity(q[:, None], d[None], dim=-1) / self.temperature

    def training_step(self, batch, index):
        scores = self(*batch)
        return F.multi_margin_loss(scores, torch.arange(len(scores)))

    def validation_step(self, batch, index):
        scores = self(*batch)
        best = scores.topk(RECALL_AT, dim=1).indices
        hits = (best == torch.arange(len(scores))[:, None]).any(1)
        self.log("recall", hits.float().mean())

    def configure_optimizers(self):
        return torch.optim.NAdam(self.parameters(), lr=5e-3)


if __name__ == "__main__":
    torch.manual_seed(2)
    train = DataLoader(pairs(320), batch_size=32, shuffle=True)
    valid = DataLoader(pairs(70), batch_size=32)
    trainer = L.Trainer(
        max_epochs=3,
        accelerator="cpu",
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
    )
    trainer.fit(Retriever(), train, valid)
