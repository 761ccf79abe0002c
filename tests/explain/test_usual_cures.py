"""Mistakes that people often ask about. Other edits get past each too, and the usual one must lead."""

import textwrap

import pytest

CASES = {
    "a table of positions that a later sentence outgrows": (
        """
        class Positions(nn.Module):
            def __init__(self, longest=10):
                super().__init__()
                self.register_buffer("table", torch.zeros(1, longest, 6))
            def forward(self, x):
                return x + self.table[:, : x.size(1)]
        words, positions = nn.Embedding(9, 6), Positions()
        for length in (4, 7, 13):
            positions(words(torch.zeros(3, length).long())).sum().backward()
        """,
        "longest=13",
    ),
    "a bare squeeze, and a batch of one": (
        """
        head = nn.Linear(6, 4)
        def classify(maps):
            pooled = F.adaptive_avg_pool2d(maps, 1).squeeze()
            return head(pooled).log_softmax(dim=1)
        classify(torch.ones(5, 6, 3, 3)).sum().backward()
        classify(torch.ones(1, 6, 3, 3))
        """,
        ".squeeze((2, 3))",
    ),
    "both states of a bidirectional LSTM": (
        """
        layers = 3
        memory = nn.LSTM(4, 7, layers, bidirectional=True)
        hidden = torch.zeros(layers, 5, 7)
        cell = torch.zeros(layers, 5, 7)
        head = nn.Linear(14, 2)
        states, _ = memory(torch.ones(9, 5, 4), (hidden, cell))
        head(states)
        """,
        "cell = torch.zeros(2 * layers, 5, 7)",
    ),
    "a gather that would take one row": (
        """
        values, actions = nn.Linear(4, 3)(torch.ones(7, 4)), torch.arange(7) % 3
        values.gather(1, actions).sum()
        """,
        ".unsqueeze(1)",
    ),
    "a shortcut without the block's stride": (
        """
        class Block(nn.Module):
            def __init__(self, given, made, stride):
                super().__init__()
                self.main = nn.Conv2d(given, made, 3, stride, 1)
                self.shortcut = nn.Conv2d(given, made, 1)
            def forward(self, x):
                return self.main(x) + self.shortcut(x)
        first, second = Block(3, 8, 1), Block(8, 16, 2)
        second(first(torch.ones(2, 3, 12, 12)))
        """,
        "nn.Conv2d(given, made, 1, stride=stride)",
    ),
    "losses concatenated": (
        """
        losses = [torch.ones(5, 1).mul(it).mean() for it in range(3)]
        torch.cat(losses)
        """,
        "torch.stack(losses)",
    ),
    "batches stacked": (
        """
        predictions = [rows.relu() for rows in torch.ones(22, 3).split(8)]
        torch.stack(predictions)
        """,
        "torch.cat(predictions)",
    ),
    "a factor for each sample": (
        """
        images, steps = torch.ones(6, 3, 8, 8), torch.arange(6)
        factors = torch.linspace(0, 1, 50)[steps]
        factors * images
        """,
        "[:, None, None, None]",
    ),
    "a mask of the keys": (
        """
        scores, padding = torch.ones(5, 3, 7, 7), torch.arange(35).view(5, 7) % 7 > 4
        scores.masked_fill(padding, -1e9).softmax(-1) @ torch.ones(5, 3, 7, 4)
        """,
        "[:, None, None, :]",
    ),
    "a class token for a whole batch": (
        """
        token = nn.Parameter(torch.zeros(1, 1, 12))
        def prepended(patches):
            return torch.cat([token, patches], dim=1)
        prepended(torch.ones(5, 9, 12))
        """,
        "token.expand(patches.size(0), -1, -1)",
    ),
    "every step of a recurrent layer, where the last is meant": (
        """
        memory, head = nn.GRU(6, 14, batch_first=True), nn.Linear(14, 3)
        states, _ = memory(torch.ones(5, 9, 6))
        F.cross_entropy(head(states), torch.zeros(5).long())
        """,
        "head(states[:, -1])",
    ),
    "a batch norm between two layers that have the channels last": (
        """
        before, norm, after = nn.Linear(5, 24), nn.BatchNorm1d(24), nn.Linear(24, 1)
        hidden = before(torch.ones(6, 10, 5))
        hidden = norm(hidden)
        after(hidden[:, -1])
        """,
        "norm(hidden.transpose(1, 2)).transpose(1, 2)",
    ),
    "one-hot rows whose width follows the batch": (
        """
        head = nn.Linear(5, 3)
        for labels in torch.tensor([[0, 4], [4, 1], [0, 2]]):
            head(F.one_hot(labels).float()).sum().backward()
        """,
        "num_classes=5",
    ),
    "rows without a channel, into the first layer of a Sequential": (
        """
        model = nn.Sequential(nn.Conv1d(1, 8, 3), nn.Flatten(), nn.Linear(8 * 18, 2))
        data = torch.utils.data.TensorDataset(torch.ones(12, 20), torch.zeros(12))
        for rows, _ in torch.utils.data.DataLoader(data, batch_size=6):
            model(rows)
        """,
        "model(rows.unsqueeze(1))",
    ),
    "labels in a column": (
        """
        labels = torch.tensor([[0], [2], [1], [1]])
        nn.CrossEntropyLoss()(torch.ones(4, 3), labels)
        """,
        ".flatten()",
    ),
    "grades that start at three": (
        """
        grades = torch.tensor([3, 4, 5, 6, 7, 8])
        F.cross_entropy(nn.Linear(5, len(set(grades.tolist())))(torch.ones(6, 5)), grades)
        """,
        " - 3",
    ),
    "heads that do not divide the width": (
        """
        WIDTH, HEADS = 50, 8
        nn.MultiheadAttention(WIDTH, HEADS)
        """,
        "WIDTH, HEADS = 56, 8",
    ),
    "lengths that are not sorted": (
        """
        lengths = torch.tensor([3, 5, 2])
        nn.utils.rnn.pack_padded_sequence(torch.ones(5, 3, 4), lengths)
        """,
        "enforce_sorted=False",
    ),
    "an activation's class called on a tensor": (
        """
        hidden = nn.ReLU(nn.Linear(4, 8)(torch.ones(2, 4)))
        nn.Linear(8, 2)(hidden)
        """,
        "nn.ReLU()(",
    ),
    "an activation's class in a Sequential": ("nn.Sequential(nn.Linear(4, 8), nn.Tanh)", "nn.Tanh())"),
    "a ModuleList called": (
        """
        layers = nn.ModuleList([nn.Linear(4, 4), nn.ReLU()])
        layers(torch.ones(2, 4))
        """,
        "nn.Sequential(*[",
    ),
    "the count of enumerate taken for a batch": (
        """
        head = nn.Linear(4, 2)
        for x, y in enumerate([(torch.ones(3, 4), torch.zeros(3))]):
            head(x)
        """,
        "for _, (x, y) in",
    ),
    "a list where a tensor is averaged": (
        "votes = [torch.ones(5, 3)] * 2\ntorch.mean(votes, dim=0)",
        "stack(votes)",
    ),
    "a decoder's rows that are no maps": (
        """
        grow, draw = nn.Linear(5, 16 * 4 * 4), nn.ConvTranspose2d(16, 8, 4, 2, 1)
        draw(grow(torch.ones(6, 5)))
        """,
        ".view(-1, 16, 4, 4)",
    ),
    "a causal mask for the longest context": (
        """
        class Head(nn.Module):
            def __init__(self, block_size):
                super().__init__()
                self.register_buffer("allowed", torch.ones(block_size, block_size).tril())
            def forward(self, x):
                rows, length, _ = x.shape
                return (x @ x.mT).masked_fill(self.allowed == 0, -1e9) @ x
        head = Head(8)
        head(torch.ones(2, 3, 10))
        """,
        "self.allowed[:length, :length]",
    ),
    "generation past the last position": (
        """
        BLOCK_SIZE = 4
        positions = nn.Embedding(BLOCK_SIZE, 9)
        def scores(ids):
            return positions(torch.arange(ids.size(1))).expand(len(ids), -1, -1)
        text = torch.zeros(1, 1).long()
        for _ in range(7):
            following = scores(text)[:, -1:].argmax(-1)
            text = torch.cat([text, following], dim=1)
        """,
        "scores(text[:, -BLOCK_SIZE:])",
    ),
    "scores that are shifted, and labels that are not": (
        """
        ids = torch.arange(30).view(3, 10)
        scores = nn.Embedding(40, 40)(ids)
        ahead = scores[:, :-1]
        F.cross_entropy(ahead.reshape(-1, 40), ids.reshape(-1))
        """,
        "ids[:, 1:]",
    ),
    "a mean by a count that lost its axis": (
        """
        states, mask = torch.ones(3, 9, 12), torch.ones(3, 9)
        counts = mask.sum(1)
        states.mul(mask[..., None]).sum(1) / counts
        """,
        "keepdim=True",
    ),
    "a skip connection that the next layer is too narrow for": (
        """
        mix = nn.Conv2d(8, 2, 3, padding=1)
        def decode(grown, skip):
            return mix(torch.cat([grown, skip], 1))
        maps, labels = torch.ones(3, 8, 6, 6), torch.zeros(3, 6, 6).long()
        F.cross_entropy(decode(maps, maps * 2), labels).backward()
        """,
        "nn.Conv2d(16, 2, 3",
    ),
    "the log-probabilities of earlier episodes": (
        """
        policy = nn.Linear(3, 2)
        kept = []
        for episode in range(2):
            for _ in range(2):
                kept.append(policy(torch.ones(3)).log_softmax(0)[0])
            torch.stack(kept).sum().backward()
        """,
        "kept.clear()",
    ),
    "a misspelled constructor": (
        """
        class Net(nn.Module):
            def __int__(self):
                super().__init__()
                self.head = nn.Linear(4, 4)
            def forward(self, x):
                return self.head(x)
        Net()(torch.ones(4))
        """,
        "def __init__(self):",
    ),
    "a path for a state dict": ('nn.Linear(3, 2).load_state_dict("best.pt")', 'torch.load("best.pt")'),
    "a count of patches that a larger image outgrows": (
        """
        PATCHES, head = 4, nn.Linear(8, 1)
        for count in torch.tensor([4, 4, 9]):
            tokens = torch.ones(10, int(count), 24)
            head(tokens.view(10, PATCHES, 3, 8)).sum().backward()
        """,
        "tokens.view(10, tokens.size(1), 3, 8)",
    ),
    "layers in a list": ("nn.Sequential([nn.Linear(4, 8), nn.Tanh()])", "nn.Sequential(*["),
    "a reversed array": (
        """
        import numpy as np
        colours = np.ones((4, 3))[:, ::-1]
        torch.from_numpy(colours)
        """,
        "colours.copy()",
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_the_usual_cure_leads(lab, name):
    program, cure = CASES[name]
    report = lab.reduce(program)
    assert report.blame.party == "user"
    assert cure in report.lines[0].edit.after


BERT = """
    from transformers import BertConfig, BertForMaskedLM, BertModel
    config = BertConfig(hidden_size=12, num_hidden_layers=0, vocab_size=9)
    bert, ids = BertModel(config), torch.ones(4, 7).long()
"""


@pytest.mark.corpus
@pytest.mark.parametrize(
    ("mistake", "advice"),
    [
        ("_, pooled = bert(ids)\nF.relu(pooled)", "return_dict=False"),
        ('bert({"input_ids": ids})', "bert(**{"),
        ("bert(ids[:, None])", ".squeeze(0)"),
        ("outputs = BertForMaskedLM(config)(ids)\noutputs.loss.backward()", "`labels=`"),
        (
            "states = bert(ids).last_hidden_state\nF.cross_entropy(states, ids[:, 0])",
            "last_hidden_state[:, 0]",
        ),
    ],
)
def test_the_usual_cure_leads_with_transformers(lab, mistake, advice):
    first = lab.reduce(textwrap.dedent(BERT) + mistake).lines[0]
    assert advice in first.why + (first.edit.after if first.edit else "")


def test_one_short_item_is_followed_to_the_slice_that_ran_past_the_end(lab):
    first = lab.reduce("""
        class Clips:
            def __len__(self):
                return 4
            def __getitem__(self, at):
                wave = torch.ones(7 if at == 2 else 30)
                clip = wave[:10]
                return clip * 2
        next(iter(torch.utils.data.DataLoader(Clips(), batch_size=4)))
    """).lines[0]
    assert first.place.text == "clip = wave[:10]" and "dataset item 2" in first.why
