import numpy as np
import torch
from PPO import PPO

STATES, ACTIONS = 9, 4

torch.manual_seed(0)
np.random.seed(0)
dynamics = np.random.randn(ACTIONS, STATES)
agent = PPO(STATES, ACTIONS, 0.003, 0.01, 0.99, 2, 0.2, True)
state = np.random.randn(STATES)
for step in range(1, 15):
    action = agent.select_action(state)
    state = 0.5 * state + action @ dynamics
    agent.buffer.rewards.append(-np.abs(state).mean())
    agent.buffer.is_terminals.append(step % 5 == 0)
    if step % 6 == 0:
        agent.update()
    print(f"step {step}: {action.sum():.5f}")
