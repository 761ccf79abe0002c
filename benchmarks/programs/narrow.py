"""Many layers of tiny tensors: bound by Python, as training on a fast GPU is.

It prints its processor time a step in ms, and how many numbers a step reads back, each a stall on a GPU.
"""

import time

import torch
from transformers import LlamaConfig, LlamaForCausalLM

WARM_STEPS, PROFILED_STEPS, TIMED_STEPS = 10, 4, 200

torch.manual_seed(0)
torch.set_num_threads(1)
sizes = {"vocab_size": 64, "hidden_size": 16, "intermediate_size": 32, "num_attention_heads": 2}
model = LlamaForCausalLM(LlamaConfig(num_hidden_layers=16, **sizes))
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4, fused=True)
tokens = torch.randint(64, (2, 8))


def train(steps):
    for _ in range(steps):
        model(tokens, labels=tokens).loss.backward()
        optimizer.step()
        optimizer.zero_grad()


train(WARM_STEPS)
with torch.profiler.profile() as profile:
    train(PROFILED_STEPS)
reads = sum(event.name == "aten::_local_scalar_dense" for event in profile.events())
started = time.process_time()
train(TIMED_STEPS)
with open("figures.txt", "w") as figures:
    print(1000 * (time.process_time() - started) / TIMED_STEPS, reads / PROFILED_STEPS, file=figures)
