import torch
from modeling_vit import ViTConfig, ViTForImageClassification

torch.manual_seed(0)
config = ViTConfig(
    hidden_size=36,
    intermediate_size=50,
    num_hidden_layers=2,
    num_attention_heads=4,
    image_size=20,
    patch_size=5,
    num_labels=7,
    attn_implementation="eager",
)
model = ViTForImageClassification(config)
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-2)
for step in range(2):
    pixel_values = torch.rand(6, 3, 20, 20)
    labels = torch.randint(7, (6,))
    loss = model(pixel_values=pixel_values, labels=labels).loss
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    print(f"step {step}: loss {loss.item():.5f}")
