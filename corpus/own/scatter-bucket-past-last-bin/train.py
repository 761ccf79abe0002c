"""Classify point clouds from a learned, weighted histogram of neighbour distances."""
import torch
import torch.nn.functional as F
from torch import nn

POINTS, NEIGHBOURS, BINS, WIDTH, REACH = 24, 3, 8, 10, 3.75


class Descriptor(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("edges", torch.linspace(REACH / BINS, REACH, BINS))
        self.lift = nn.Linear(3, WIDTH)
        self.metric = nn.Parameter(torch.eye(WIDTH))
        self.classify = nn.Linear(BINS, 2)

    def forward(self, cloud):
        distance = (cloud[:, :, None] - cloud[:, None]).norm(dim=-1)
        nearest = distance.argsort(-1)[..., 1 : NEIGHBOURS + 1]
        features = self.lift(cloud).tanh()
        affinity = torch.einsum("bid,de,bje->bij", features, self.metric, features)
        weight = affinity.gather(2, nearest).flatten(1).sigmoid()
        bins = torch.bucketize(distance.gather(2, nearest).flatten(1), self.edges)
        histogram = weight.new_zeros(len(cloud), BINS)
        histogram = histogram.scatter_add(1, bins, weight)
        return self.classify(histogram / POINTS)


def clouds(size=12):
    flat = torch.randint(2, (size,))
    cloud = torch.randn(size, POINTS, 3)
    cloud[..., 2] *= torch.where(flat == 1, 0.1, 1.0)[:, None]
    return cloud, flat


def main():
    torch.manual_seed(10)
    model = Descriptor()
    optimizer = torch.optim.ASGD(model.parameters(), lr=0.2)
    for step in range(600):
        cloud, flat = clouds()
        loss = F.cross_entropy(model(cloud), flat)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if step % 10 == 0:
            print(step, round(loss.item(), 3))


if __name__ == "__main__":
    main()
