"""A program computes the same with the recorder as without, and the recorder's own faults are its own."""

import textwrap

import pytest

from tests.lab import said

START = """
import copy, gc, hashlib, inspect, io, pathlib, pickle, traceback, warnings, weakref
from torch.utils.data import DataLoader, Subset, TensorDataset
def bits(*tensors):
    return hashlib.md5(b"".join(it.detach().contiguous().numpy().tobytes() for it in tensors)).hexdigest()
"""
END = "\npathlib.Path('seen').write_text(repr((seen, bits(torch.get_rng_state()))))\n"

HEALTHY = {
    "a run long enough to go steady": """
        blocks = [nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4), nn.Dropout(0.1)) for _ in range(100)]
        model = nn.Sequential(*blocks)
        for step in range(20):
            model.train(step % 8 > 0)(torch.randn(3 + step // 18, 4)).square().mean().backward()
        seen = bits(*(it.grad for it in model.parameters()), *model.buffers())
    """,
    "scripted padding and packing": """
        from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence, pad_sequence
        @torch.jit.script
        def round_trip(a, b, lengths):
            return pad_packed_sequence(pack_padded_sequence(pad_sequence([a, b]), lengths))[0]
        seen = bits(round_trip(torch.randn(3, 2), torch.randn(2, 2), torch.tensor([3, 2])))
    """,
    "a traced Function": """
        class Twice(torch.autograd.Function):
            forward = staticmethod(lambda ctx, x: x * 2)
        seen = torch.jit.trace(lambda x: Twice.apply(x) + x.argmax(), torch.ones(3)).code
    """,
    "what is replaced, pickled and inspected": """
        replaced = (torch.from_numpy, torch.compile, nn.utils.clip_grad_norm_, nn.utils.rnn.pad_sequence)
        seen = [pickle.loads(pickle.dumps(it)) is it for it in replaced]
        seen += [list(inspect.signature(it).parameters) for it in (*replaced[1:], nn.Module.__call__)]
    """,
    "keywords that a wrapper might take for its own": """
        class Echo(nn.Module):
            def forward(self, **given):
                return sorted(given)
        seen = Echo()(module=1, args=2, kwargs=3, call=4, kind=5)
    """,
    "gradients that are not dense": """
        leaves = [torch.eye(3).to_sparse_csr().requires_grad_(), torch.ones(2).to(torch.float8_e4m3fn)]
        leaves[0].to_dense().sum().backward()
        leaves[1].requires_grad_().float().sum().backward()
        seen = [bits(it.grad.to_dense().float()) for it in leaves]
    """,
    "the fast path of an unpickled encoder": """
        encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 8, batch_first=True), 1)
        padding = torch.tensor([[False, False, True], [False, True, True]])
        with torch.no_grad():
            loaded = pickle.loads(pickle.dumps(encoder)).eval()
            seen = bits(loaded(torch.randn(2, 3, 8), src_key_padding_mask=padding))
    """,
    "the user's code runs no more often": """
        seen = []
        class Picked(Subset):
            def __len__(self):
                seen.append("len")
                return 4
            def __getitem__(self, index):
                seen.append(index)
                return self.dataset[3 - index]
            def __getitems__(self, indices):
                return [self[index] for index in indices]
        class Model(nn.Linear):
            width = property(lambda self: seen.append("width") or 3)
            def __repr__(self):
                return seen.append("repr") or "Model"
            def save(self):
                return seen.append("save") or torch.ones(5)
        model = Model(2, 3)
        for (batch,) in DataLoader(Picked(TensorDataset(torch.randn(4, 2)), None), batch_size=2):
            try:
                {}[model.save().sum().item(), model.width, model(batch).shape]
            except KeyError:
                traceback.format_exc()
    """,
    "nothing is kept alive": """
        def fail():
            x = torch.ones(3) * 2
            references.append(weakref.ref(x))
            x.view(2)
        references = []
        try:
            fail()
        except RuntimeError:
            traceback.format_exc()
        gc.collect()
        seen = references[0]() is None
    """,
    "weights that are swapped after a step": """
        torch.__future__.set_swap_module_params_on_conversion(True)
        model = nn.Linear(3, 2)
        optimizer = torch.optim.SGD(model.parameters(), 0.1)
        model(torch.ones(3)).sum().backward()
        optimizer.step()
        seen = bits(*model.double().parameters())
    """,
    "the frames of a traceback": """
        try:
            nn.Sequential(nn.Dropout(), nn.Linear(2, 2))(torch.ones(3))
        except RuntimeError as error:
            frames = traceback.TracebackException.from_exception(error).stack
            seen = [(pathlib.Path(it.filename).name, it.lineno) for it in frames]
    """,
    "the line of a warning": """
        import contextlib
        with contextlib.redirect_stderr(io.StringIO()) as printed:
            F.softmax(torch.ones(2, 2))
            torch.tensor(torch.ones(2))
        seen = [line for line in printed.getvalue().splitlines() if "Warning" in line]
        assert len(seen) == 2
    """,
    "Lightning and the Hugging Face Trainer": """
        import lightning, transformers
        class Task(lightning.LightningModule):
            def __init__(self):
                super().__init__()
                self.net = nn.Sequential(nn.Linear(4, 8), nn.Dropout(), nn.Linear(8, 1))
            def training_step(self, batch):
                return F.mse_loss(self.net(batch[0]), batch[1])
            validation_step = training_step
            def configure_optimizers(self):
                return torch.optim.AdamW(self.parameters())
        task, rows = Task(), DataLoader(TensorDataset(torch.randn(12, 4), torch.randn(12, 1)), 4, True)
        fitter = lightning.Trainer(max_epochs=2, accelerator="cpu", logger=False, gradient_clip_val=1)
        fitter.fit(task, rows, rows)
        sizes = dict(vocab_size=16, hidden_size=8, intermediate_size=8, num_attention_heads=2)
        model = transformers.LlamaForCausalLM(transformers.LlamaConfig(num_hidden_layers=3, **sizes))
        texts = [{"input_ids": ids, "labels": ids} for ids in torch.randint(16, (8, 5))]
        settings = transformers.TrainingArguments(
            "run", max_steps=20, gradient_accumulation_steps=2, per_device_train_batch_size=2, use_cpu=True,
            report_to=[],
        )
        loss = transformers.Trainer(model, settings, train_dataset=texts).train().training_loss
        seen = bits(*task.parameters()), bits(*model.parameters()), loss
    """,
}


@pytest.mark.parametrize("name", HEALTHY)
def test_a_healthy_program_sees_the_same(lab, name):
    seen = lab.folder / "seen"
    capture = lab.record(START + textwrap.dedent(HEALTHY[name]) + END)
    assert capture is None, capture.failure.traceback
    recorded = seen.read_text()
    seen.unlink()
    assert lab.run_alone().status == "passed"
    assert recorded == seen.read_text()


FAILING = {
    "only on a fast path": """
        layer = nn.TransformerEncoderLayer(8, 2, 8, batch_first=True).eval()
        layer = torch.ao.quantization.quantize_dynamic(layer, {nn.Linear})
        with torch.no_grad():
            layer(torch.ones(1, 2, 8))
    """,
    "inside a tracer": """
        with torch.autocast("cpu"):
            torch.jit.trace(nn.Linear(2, 2), torch.ones(2))
    """,
}


@pytest.mark.parametrize("name", FAILING)
def test_a_program_fails_as_it_does_alone(lab, name):
    failure = lab.record(FAILING[name]).failure
    alone = lab.run_alone()
    assert (alone.status, alone.error, alone.message) == ("raised", failure.error, failure.message)
    assert "shapebisect" not in failure.traceback.replace(str(lab.folder), "")


BREAK_THE_RECORDER = """
import sys
recorder = sys.modules["_shapebisect_probe.tracer.recorder"]
sys.modules["_shapebisect_probe.tracer.guard"].DEBUG = False
"""


def test_an_error_in_the_recorders_own_frames_is_blamed_on_no_one(lab):
    report = lab.reduce(BREAK_THE_RECORDER + "recorder._get_sequence_nr = None\ntorch.ones(2)")
    assert (report.status, report.blame.party, report.lines) == ("unreduced", "unclear", ())
    assert "TypeError in run, recorder.py" in said(report)


def test_work_that_the_guard_dropped_is_counted(lab):
    report = lab.reduce(
        BREAK_THE_RECORDER
        + "regions, recorder.current_regions = recorder.current_regions, None\n"
        + "x = torch.ones(2) + 1\n"
        + "recorder.current_regions = regions\n"
        + "x.view(3)"
    )
    assert report.status == "reduced"
    assert "failed 2 times (TypeError in _note)" in said(report)


def test_the_values_beside_a_missing_key_are_in_no_file(lab):
    report = lab.reduce("""
        settings = {"service_key": "k3y"[::-1] * 4, "pin": 7_000 + 411}
        settings["servce_key"]
    """)
    assert report.status == "reduced" and "service_key" in report.repro.source
    written = "".join(path.read_text() for path in lab.folder.glob("out-*/*"))
    assert "y3ky3k" not in written and "7411" not in report.repro.source


def test_a_nan_that_stops_a_script_names_the_flag_that_would_not(lab):
    report = lab.reduce("(torch.zeros(1, requires_grad=True) / 0).backward()")
    assert said(report).count("--no-nan") == 1


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("torch.ones(2).exp().sum()", "no op disagreed with the reference (2 compared, 1 skipped)"),
        ("torch.randn(2)", "No op of its first step could be compared (0 compared, 1 skipped)"),
    ],
)
def test_compare_counts_what_it_checked(lab, source, words):
    assert words in lab.reduce(source, compare_steps=1).reason
