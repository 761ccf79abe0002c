"""Link prediction: fit the scorer first, then fine-tune the entity table."""
import torch
import torch.nn.functional as F
from torch import nn

ENTITIES, WIDTH, BATCH = 500, 16, 64
UNFREEZE_AT, STEPS = 20, 60


class Scorer(nn.Module):
    def __init__(self):
        super().__init__()
        self.entities = nn.Embedding(ENTITIES, WIDTH, sparse=True)
        self.relation = nn.Bilinear(WIDTH, WIDTH, 1)

    def forward(self, head, tail):
        return self.relation(self.entities(head), self.entities(tail)).squeeze(-1)


def triples():
    head = torch.randint(ENTITIES, (BATCH,))
    return head, (7 * head + 1) % ENTITIES, torch.randint(ENTITIES, (BATCH,))


def main():
    torch.manual_seed(7)
    model = Scorer()
    model.entities.requires_grad_(False)
    optimizer = torch.optim.RAdam(model.parameters(), lr=1e-2)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, STEPS)
    for step in range(STEPS):
        if step == UNFREEZE_AT:
            model.entities.requires_grad_(True)
        head, tail, corrupt = triples()
        loss = F.margin_ranking_loss(model(head, tail), model(head, corrupt), torch.ones(BATCH), margin=1.0)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        schedule.step()
        if step % 10 == 0:
            print(f"step {step} loss {loss.item():.3f} lr {schedule.get_last_lr()[0]:.4f}")


if __name__ == "__main__":
    main()
