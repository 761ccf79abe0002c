import torch
from modeling_llama import LlamaConfig, LlamaForCausalLM

torch.manual_seed(0)
config = LlamaConfig(
    vocab_size=61,
    hidden_size=48,
    intermediate_size=70,
    num_hidden_layers=2,
    num_attention_heads=6,
    num_key_value_heads=2,
    attn_implementation="eager",
)
model = LlamaForCausalLM(config)
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-2)
for step in range(2):
    input_ids = torch.randint(61, (5, 11))
    attention_mask = torch.ones(5, 11, dtype=torch.long)
    attention_mask[0, -2:] = 0
    loss = model(input_ids=input_ids, attention_mask=attention_mask, labels=input_ids).loss
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    print(f"step {step}: loss {loss.item():.5f}")
