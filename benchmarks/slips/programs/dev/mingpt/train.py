import torch
from mingpt.model import GPT
from mingpt.trainer import Trainer
from mingpt.utils import set_seed
from torch.utils.data import Dataset


class Reversals(Dataset):
    """Some digits, and then the same digits backwards."""

    def __init__(self, length, n_digits):
        self.length, self.n_digits = length, n_digits

    def __len__(self):
        return 50

    def __getitem__(self, index):
        digits = torch.randint(self.n_digits, size=(self.length,))
        whole = torch.cat([digits, digits.flip(0)])
        inputs = whole[:-1].clone()
        targets = whole[1:].clone()
        targets[: self.length - 1] = -1
        return inputs, targets


set_seed(0)
dataset = Reversals(length=7, n_digits=10)
shape = GPT.get_default_config()
shape.model_type = None
shape.n_layer = 2
shape.n_head = 4
shape.n_embd = 36
shape.vocab_size = 10
shape.block_size = 2 * dataset.length - 1
model = GPT(shape)

settings = Trainer.get_default_config()
settings.device = "cpu"
settings.num_workers = 0
settings.max_iters = 3
settings.batch_size = 6
trainer = Trainer(settings, model, dataset)
trainer.set_callback("on_batch_end", lambda trainer: print(f"loss {trainer.loss.item():.5f}"))
trainer.run()

model.eval()
prompt = dataset[0][0][: dataset.length].unsqueeze(0)
print(model.generate(prompt, 2).tolist())
