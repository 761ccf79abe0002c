"""A slip on one line raises on another. The line that is named first, and its edit, are those of the slip."""

import textwrap

import pytest

MODEL = """
class Block(nn.Module):
    def __init__(self, width, heads):
        super().__init__()
        self.heads = heads
        self.query, self.key, self.value = (nn.Linear(width, width) for _ in range(3))
        self.up = nn.Linear(width, 3 * width)
        self.down = nn.Linear(3 * width, width)

    def forward(self, x):
        rows, length, width = x.shape
        q = self.query(x).view(rows, length, self.heads, -1).transpose(1, 2)
        k = self.key(x).view(rows, length, self.heads, -1).transpose(1, 2)
        v = self.value(x).view(rows, length, self.heads, -1).transpose(1, 2)
        weights = (q @ k.transpose(2, 3)).softmax(-1)
        mixed = (weights @ v).transpose(1, 2).reshape(rows, length, width)
        wide = self.up(mixed).relu()
        out = self.down(wide)
        return x + out

class Net(nn.Module):
    def __init__(self, words, width, classes):
        super().__init__()
        self.table = nn.Embedding(words, width)
        self.block = Block(width, 2)
        self.gru = nn.GRU(width, 9, batch_first=True)
        self.head = nn.Linear(2 * 9, classes)

    def forward(self, ids):
        x = self.block(self.table(ids))
        states, _ = self.gru(x)
        last = states[:, -1]
        pooled = states.mean(dim=1)
        both = torch.cat([last, pooled], dim=1)
        return self.head(both)

WORDS, WIDTH = 31, 12
net = Net(WORDS, WIDTH, 4)
ids = torch.arange(35).view(5, 7) % WORDS
labels = torch.tensor([0, 3, 1, 2, 0], dtype=torch.long)
logits = net(ids)
loss = F.cross_entropy(logits, labels)
"""
SLIPS = {
    "a transpose that the lines beside it have": (
        "self.value(x).view(rows, length, self.heads, -1).transpose(1, 2)",
        "self.value(x).view(rows, length, self.heads, -1)",
    ),
    "a layer that is never called": ("out = self.down(wide)", "out = wide"),
    "a layer's arguments swapped": ("nn.Linear(3 * width, width)", "nn.Linear(width, 3 * width)"),
    "a caller's arguments swapped": ("Net(WORDS, WIDTH, 4)", "Net(WIDTH, WORDS, 4)"),
    "a tuple that is not unpacked": ("states, _ = self.gru(x)", "states = self.gru(x)"),
    "a missing return": ("return x + out", "x + out"),
    "a keyword dropped": ("torch.cat([last, pooled], dim=1)", "torch.cat([last, pooled])"),
    "an index on the wrong axis": ("states[:, -1]", "states[-1]"),
    "a wrong dtype": ("dtype=torch.long", "dtype=torch.float"),
    "a table that is too short": ("nn.Embedding(words, width)", "nn.Embedding(classes, width)"),
}


def planted(program, right, wrong):
    assert program.count(right) == 1
    return program.replace(right, wrong)


@pytest.mark.parametrize("name", SLIPS)
def test_the_first_edit_undoes_the_slip(lab, name):
    right, wrong = SLIPS[name]
    first = lab.reduce(planted(MODEL, right, wrong)).lines[0]
    assert wrong in first.place.text
    assert right in first.edit.after


def test_the_trail_leads_from_the_slip_to_the_layer_that_objects(lab):
    report = lab.reduce(planted(MODEL, *SLIPS["a keyword dropped"]))
    assert report.lines[0].evidence == "replayed"
    (slip,) = (step for step in report.trail.given if step.slip)
    assert (slip.name, slip.shape) == ("both", (10, 9))
    assert report.trail.against[-1].fact == "Linear(18, 4)"
    assert report.passing.condition == "when `both` has shape (5, 18)"


def test_a_width_is_followed_into_a_config_file(lab):
    (lab.folder / "model.json").write_text('{\n  "layers": 2,\n  "features": 11\n}\n')
    first = lab.reduce("""
        import json, pathlib
        config = json.loads(pathlib.Path("model.json").read_text())
        head = nn.Linear(config["features"], 2)
        head(torch.nn.functional.one_hot(torch.arange(7)).float() @ torch.eye(7)[:, :6].repeat(1, 2))
    """).lines[0]
    assert (str(first.place), first.edit.after) == ("model.json:3", '  "features": 12')


def test_a_size_is_followed_through_numpy_into_the_dataset(lab):
    report = lab.reduce("""
        import numpy as np
        class Rows:
            def __init__(self):
                self.rows = np.zeros((8, 13), dtype=np.float32)
            def __len__(self):
                return 8
            def __getitem__(self, at):
                return torch.from_numpy(self.rows[at])
        FEATURES = 12
        norm, head = nn.LayerNorm(FEATURES), nn.Linear(12, 2)
        for rows in torch.utils.data.DataLoader(Rows(), batch_size=4):
            head(norm(rows))
    """)
    assert "np.zeros((8, 12)" in report.lines[0].edit.after
    assert report.lines[0].evidence == "observed"


def test_a_layer_that_has_trained_is_not_resized(lab):
    report = lab.reduce("""
        import numpy as np
        def features(colours):
            table = np.eye(len(set(colours)), dtype=np.float32)
            return table
        train, held_out = torch.tensor(features("rgbyk")), torch.tensor(features("rgby"))
        model = nn.Sequential(nn.Linear(5, 8), nn.ReLU(), nn.Linear(8, 1))
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
        for _ in range(20):
            model(train).mean().backward()
            optimizer.step()
        model(held_out)
    """)
    assert "np.eye" in report.lines[0].place.text
    assert not report.proposals


def test_a_slip_that_was_copied_is_mended_on_both_lines(lab):
    edit = (
        lab.reduce("""
        def attend(q, k, v, keys, values):
            k = torch.cat([keys, k], dim=1)
            v = torch.cat([values, v], dim=1)
            return F.scaled_dot_product_attention(q, k, v)
        def step(new, old):
            return attend(new, new, new, old, old)
        step(torch.ones(2, 4, 1, 8), torch.ones(2, 4, 7, 8))
    """)
        .lines[0]
        .edit
    )
    assert textwrap.dedent(edit.after).count("dim=2") == 2


def test_a_value_that_no_replay_can_compute_is_still_followed(lab):
    report = lab.reduce("""
        def load(name):
            path = name.upper()
            rows = torch.ones(len(path), 3)
            return path
        data = load("train")
        count = data.size(0)
    """)
    assert (report.code, report.lines[0].place.text) == ("wrong-value", "return path")


def test_a_check_is_not_loosened(lab):
    report = lab.reduce("""
        def split(width, heads):
            assert width % heads == 0
            return nn.Linear(width, width)
        split(width=23, heads=4)
    """)
    assert report.proposals
    assert not any("assert" in line.edit.before for line in report.proposals)


def test_a_flattened_size_is_changed_in_the_view_and_in_the_layer(lab):
    edit = (
        lab.reduce("""
        head = nn.Linear(4 * 5 * 5, 2)
        def classify(maps):
            rows = maps.view(-1, 4 * 5 * 5)
            return head(rows)
        logits = classify(torch.ones(3, 4, 7, 7).relu())
        F.cross_entropy(logits, torch.tensor([0, 1, 0]))
    """)
        .lines[0]
        .edit
    )
    assert edit.after.count("4 * 7 * 7") == 2


def test_a_failing_call_is_not_cured_by_changing_its_place(lab):
    report = lab.reduce("""
        def net(x):
            return torch.cat([x, x[:, :, ::2].repeat_interleave(2, 2)], dim=1)[:, :1]
        image, mask = torch.ones(2, 1, 7), torch.ones(2, 1, 7)
        F.mse_loss(net(image), mask)
    """)
    assert report.lines and not any("`mask` swapped" in line.why for line in report.lines)


def test_a_pair_that_max_returns_is_no_missing_attribute(lab):
    first = lab.reduce("""
        logits, labels = torch.randn(5, 3), torch.tensor([0, 1, 2, 0, 1])
        predicted = logits.max(dim=1)
        accuracy = (predicted == labels).float().mean()
    """).lines[0]
    assert first.edit.after == "predicted = logits.argmax(dim=1)"


def test_a_size_that_stands_twice_in_a_config_file_is_no_obstacle(lab):
    (lab.folder / "model.json").write_text('{\n  "width": 24,\n  "hidden": 24\n}\n')
    first = lab.reduce("""
        import json, pathlib
        config = json.loads(pathlib.Path("model.json").read_text())
        width = config["width"]
        stem, up = nn.Linear(5, config["hidden"]), nn.Linear(3 * width, width)
        up(stem(torch.ones(2, 5))).split(width, dim=1)[2]
    """).lines[0]
    assert first.evidence == "replayed"


STACK = """
class Norm(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.gain = nn.Parameter(torch.ones(width))

    def forward(self, x):
        return F.layer_norm(x, self.gain.shape, self.gain)

class Stage(nn.Module):
    def __init__(self, given, made):
        super().__init__()
        self.mix, self.norm = nn.Linear(given, made), Norm(made)

    def forward(self, x):
        return self.norm(self.mix(x))

class Net(nn.Module):
    def __init__(self, width, classes):
        super().__init__()
        self.body = nn.Sequential(Stage(width, width), Stage(width, width), Stage(width, width))
        self.last = Norm(width)
        self.widen = Stage(width, 20)
        self.narrow = Stage(20, classes)
        self.dropout = nn.Dropout(0.1)

    def forward(self, x):
        x = self.last(self.body(x))
        pooled = x.mean(dim=1)
        x = self.dropout(pooled)
        x = self.widen(x)
        x = self.narrow(x)
        return x

net = Net(12, 3)
F.cross_entropy(net(torch.ones(5, 7, 12)), torch.tensor([0, 1, 2, 0, 1]))
"""


@pytest.mark.parametrize(
    "right, wrong",
    [
        ("self.last = Norm(width)", "self.last = Norm(classes)"),
        ("self.dropout(pooled)", "self.dropout(x)"),
        ("x = self.widen(x)", "x = self.narrow(x) "),
    ],
)
def test_a_slip_among_the_users_own_modules_is_undone(lab, right, wrong):
    assert right in lab.reduce(planted(STACK, right, wrong)).lines[0].edit.after


def test_a_table_that_earlier_steps_drew_on_is_not_resized(lab):
    report = lab.reduce("""
        series, model = torch.randn(4, 30), nn.Linear(6, 1)
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
        for start in iter([0, 9, 3, 17, 25]):
            window = series[:, start : start + 6]
            model(window).mean().backward()
            optimizer.step()
    """)
    assert "window = " in report.lines[0].place.text


def test_a_table_that_a_library_built_is_traced_to_its_setting(lab):
    first = lab.reduce("""
        from transformers import BertConfig, BertModel
        WORDS = 7
        config = BertConfig(hidden_size=12, num_hidden_layers=0, vocab_size=WORDS)
        model = BertModel(config)
        model(torch.tensor([[1, 7, 8]]))
    """).lines[0]
    assert "vocab_size=WORDS + 2" in first.edit.after


def test_data_that_enters_through_new_tensor_is_no_obstacle(lab):
    first = lab.reduce("""
        x = torch.ones(5, 3)
        shifted = x + x.new_tensor([0.0, 1.0, 2.0])
        flipped = shifted.t()
        nn.Linear(3, 2)(flipped)
    """).lines[0]
    assert first.edit.after == "flipped = shifted"


def test_a_check_that_raises_its_own_error_is_followed_back(lab):
    report = lab.reduce("""
        def embed(pixels, expected):
            channels = pixels.shape[2]
            if channels != expected:
                raise ValueError(f"expected {expected} channels, got {channels}")
        embed(torch.ones(5, 7, 20, 20), 7)
    """)
    edits = {line.edit.after.strip() for line in report.proposals}
    assert edits & {"channels = pixels.shape[1]", "channels = pixels.size(1)"}


def test_a_tensor_to_the_right_of_a_number_can_be_edited(lab):
    first = lab.reduce("""
        head, gain = nn.Linear(6, 2), 0.5
        states = torch.ones(5, 7, 6)
        pooled = gain * states.mean(2)
        head(pooled)
    """).lines[0]
    assert "states.mean(1)" in first.edit.after or "states.mean(0)" in first.edit.after


def test_a_square_image_is_not_mirrored_on_the_way_to_channels_first(lab):
    report = lab.reduce("""
        import numpy as np
        conv = nn.Conv2d(3, 4, 3)
        picture = torch.from_numpy(np.ones((9, 9, 3), dtype=np.float32))
        conv(picture)
    """)
    assert ".permute(2, 0, 1)" in report.lines[0].edit.after
    assert not any("transpose(0, 2)" in line.edit.after for line in report.proposals)


def test_a_count_of_patches_is_rounded_as_the_convolution_rounds_it(lab):
    first = lab.reduce("""
        side, patch = 22, 4
        cut = nn.Conv2d(3, 6, patch, stride=patch)
        patches = side**2 // patch**2
        positions = torch.zeros(patches, 6)
        cut(torch.ones(2, 3, side, side)).flatten(2).transpose(1, 2) + positions
    """).lines[0]
    assert first.edit.after == "patches = (side // patch) * (side // patch)"


def test_a_square_mask_is_named_though_other_data_would_fit_it(lab):
    report = lab.reduce("""
        def square(length):
            return torch.zeros(length, length)
        def sentences(read, written):
            source = torch.randn(read, 3, 8)
            target = source[:written] * 2
            return source, target
        cross = nn.MultiheadAttention(8, 2)
        optimizer = torch.optim.SGD(cross.parameters(), lr=0.1)
        for lengths in [(5, 5), (5, 5), (7, 5)]:
            source, target = sentences(*lengths)
            cross(target, source, source, attn_mask=square(len(target)))[0].sum().backward()
            optimizer.step()
    """)
    assert report.lines[0].place.text == "return torch.zeros(length, length)"


def test_no_edit_is_offered_that_only_draws_other_indices(lab):
    report = lab.reduce("""
        ROWS, BINS = 3, 4
        edges, head = torch.linspace(1, 9, BINS), nn.Linear(BINS, 2)
        for distances in torch.tensor([0.5, 1.0, 25.0]).view(3, 1, 1).expand(3, ROWS, 1):
            bins = torch.bucketize(distances.contiguous(), edges)
            counts = torch.zeros(ROWS, BINS).scatter_add(1, bins, torch.ones(ROWS, 1))
            head(counts).sum().backward()
    """)
    assert "bucketize" in report.lines[0].place.text
    assert not [it for it in report.proposals if it.evidence == "replayed"]


def test_an_edit_after_which_the_loss_broadcasts_comes_last(lab):
    first = lab.reduce("""
        scale = 3
        widen = nn.Conv2d(1, scale * 2, 1)
        sharp = F.pixel_shuffle(widen(torch.ones(6, 1, 4, 4)), scale)
        F.mse_loss(sharp, torch.ones(6, 1, 12, 12))
    """).lines[0]
    assert first.edit.after == "widen = nn.Conv2d(1, scale ** 2, 1)"


@pytest.mark.parametrize(
    ("right", "wrong"),
    [
        ("x[:, :half], x[:, half:]", "x[:half, :], x[:, half:]"),
        ("self.width = width", "self.width = heads"),
        ("left.split(size, 1)", "left.split(size)"),
    ],
)
def test_slips_in_a_model_that_splits_its_channels(lab, right, wrong):
    program = """
        class Halves(nn.Module):
            def __init__(self, width, heads):
                super().__init__()
                self.width = width
                self.heads = heads
                self.mix = nn.Linear(3, 5)
            def forward(self, x):
                half = x.size(1) // 2
                left, right = x[:, :half], x[:, half:]
                size = self.width // self.heads
                return self.mix(torch.stack(left.split(size, 1))).sum() + (left * right).sum()
        Halves(12, 4)(torch.ones(2, 24))
    """
    first = lab.reduce(planted(program, right, wrong)).lines[0]
    assert wrong in first.place.text


def test_a_function_whose_result_is_unpacked_is_named_for_its_missing_return(lab):
    first = lab.reduce("""
        class Policy:
            def evaluate(self, states):
                values = states.sum(1)
                spread = states.std(1)
        values, spread = Policy().evaluate(torch.ones(3, 4))
    """).lines[0]
    assert first.edit.after.endswith("return values, spread")


def test_a_stray_label_is_not_cured_by_taking_scores_for_labels(lab):
    report = lab.reduce("""
        x = torch.eye(6, 4)
        labels = x.argmax(1)
        labels[0] = 4
        F.cross_entropy(nn.Linear(4, 4)(x), labels)
    """)
    assert "labels = x" not in [line.edit.after for line in report.proposals]


def test_the_trail_of_a_reshape_follows_the_size_that_the_tensor_lacks(lab):
    report = lab.reduce("""
        PATCHES = 16
        def by_heads(tokens):
            return tokens.view(len(tokens), PATCHES, 3, 8)
        by_heads(torch.ones(10, 25, 24))
    """)
    assert "PATCHES" in [step.name for step in (*report.trail.given, *report.trail.against)]
