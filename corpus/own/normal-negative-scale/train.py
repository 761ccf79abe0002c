"""REINFORCE on a one-step reaching task."""
import torch
from torch import nn
from torch.distributions import Normal

OBSERVED, JOINTS, EPISODES, UPDATES = 6, 2, 128, 200


class Policy(nn.Module):
    def __init__(self):
        super().__init__()
        self.mean = nn.Sequential(nn.Linear(OBSERVED, 32), nn.Softsign(), nn.Linear(32, JOINTS))
        self.std = nn.Parameter(torch.full((JOINTS,), 0.5))

    def forward(self, observation):
        return Normal(self.mean(observation), self.std)


def reward(observation, action):
    goal = observation[:, :JOINTS] - 0.5 * observation[:, -JOINTS:]
    return -torch.linalg.vector_norm(action - goal, dim=1)


def update(policy, optimizer):
    observation = torch.rand(EPISODES, OBSERVED) - 0.5
    distribution = policy(observation)
    action = distribution.sample()
    earned = reward(observation, action)
    advantage = (earned - earned.mean()) / (earned.std() + 1e-8)
    loss = -(distribution.log_prob(action).sum(1) * advantage).mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    return earned.mean().item()


def main():
    torch.manual_seed(8)
    policy = Policy()
    optimizer = torch.optim.Adam(policy.parameters(), lr=2e-2)
    for number in range(UPDATES):
        earned = update(policy, optimizer)
        if number % 5 == 0:
            print(f"update {number} reward {earned:.3f}")


if __name__ == "__main__":
    main()
