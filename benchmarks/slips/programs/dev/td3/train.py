import numpy as np
import torch
from TD3 import TD3
from utils import ReplayBuffer

STATES, ACTIONS = 11, 3

torch.manual_seed(0)
np.random.seed(0)
dynamics = np.random.randn(ACTIONS, STATES)
policy = TD3(STATES, ACTIONS, 1.0)
buffer = ReplayBuffer(STATES, ACTIONS, 50)
state = np.random.randn(STATES)
for step in range(12):
    action = policy.select_action(state)
    following = 0.9 * state + action @ dynamics
    buffer.add(state, action, following, -np.abs(following).mean(), 0.0)
    state = following
    if step >= 8:
        policy.train(buffer, 7)
        print(f"step {step}: {action.sum():.5f}")
