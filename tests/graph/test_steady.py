"""Steps that repeat are not recorded op by op, and a failure in one still has its history."""

import pytest

TRAINING = """
    class Block(nn.Module):
        def __init__(self):
            super().__init__()
            self.mix = nn.Linear(4, 4)
        def forward(self, x):
            for _ in range(20):
                x = x.view(x.size(0), 4).tanh() + 1
            return self.mix(x)
    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.blocks = nn.Sequential(*(Block() for _ in range(8)))
            self.table = nn.Embedding(40, 4)
        def forward(self, x, ids):
            hidden = self.blocks(x)
            return hidden + self.table(ids + 1)
    model = Model()
    for step in range(1, 41):
        out = model(torch.ones({rows}, 4), torch.tensor([0, {last_id}]))
        F.cross_entropy(out, torch.tensor([0, {label}])).backward()
"""
ORDINARY = {"rows": 2, "last_id": 0, "label": 0}


@pytest.mark.parametrize(
    ("change", "title"),
    [({"last_id": "step"}, "Embedding"), ({"label": "step // 39 * 4"}, "cross_entropy")],
    ids=["inside the model", "after it"],
)
def test_a_failure_in_an_unrecorded_step_has_its_ops_calls_and_size_reads(lab, change, title):
    trace = lab.record(TRAINING.format(**ORDINARY | change)).trace
    graph, raiser = trace.graph, trace.raiser
    assert trace.dozed and trace.recorded < 10_000
    assert (graph.short_title(raiser), raiser.step) == (title, 39)
    step = [op for op in graph.ops if op.step == 39]
    assert sum(op.name == "tanh" for op in step) == 160
    assert all(op.place.span for op in step if op.role != "build")
    assert graph.ancestors([raiser]) >= {op.id for op in step if op.place.text.endswith("(ids + 1)")}
    first = min(op.id for op in step)
    assert sum(call.start > first for call in trace.variables.calls) == 10
    assert sum(read.time > first for read in trace.variables.size_reads) == 160


def test_a_step_of_new_shapes_is_recorded_in_full(lab):
    trace = lab.record(TRAINING.format(**ORDINARY | {"rows": "2 + step // 39"})).trace
    assert not trace.dozed and trace.recorded < 10_000
    assert [value.shape for value in trace.graph.reads(trace.raiser)] == [(3, 4), (2, 4)]


READ_LATE = """
    import sys
    sys.modules["_shapebisect_probe.tracer.nans"].is_read_late = lambda tensor: True
    weight = torch.ones(1, requires_grad=True)
    for step in range(1, {steps}):
        (weight * (3 - step)).sqrt().sum().backward()
        open("steps", "a").write("x")
"""


@pytest.mark.parametrize(("steps", "ran"), [(6, 5), (100, 10)], ids=["at the end", "ten steps on"])
def test_a_nan_on_a_device_is_read_late_and_keeps_its_step(lab, steps, ran):
    failure = lab.record(READ_LATE.format(steps=steps)).failure
    assert (failure.kind, failure.phase, failure.step) == ("nan", "backward", 3)
    assert len((lab.folder / "steps").read_text()) == ran


def test_nothing_is_read_while_a_cuda_graph_is_captured(lab):
    capture = lab.record("""
        torch.cuda.is_initialized = torch.cuda.is_current_stream_capturing = lambda: True
        (torch.zeros(1, requires_grad=True) / 0).backward()
    """)
    assert capture is None
