import torch
from modeling_distilbert import DistilBertConfig, DistilBertForQuestionAnswering

torch.manual_seed(0)
config = DistilBertConfig(
    vocab_size=53,
    dim=36,
    hidden_dim=50,
    n_layers=2,
    n_heads=4,
    max_position_embeddings=16,
    attn_implementation="eager",
)
model = DistilBertForQuestionAnswering(config)
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-2)
for step in range(2):
    input_ids = torch.randint(53, (5, 11))
    starts = torch.randint(8, (5,))
    loss = model(input_ids, start_positions=starts, end_positions=starts + 2).loss
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    print(f"step {step}: loss {loss.item():.5f}")
