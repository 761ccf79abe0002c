"""The tracer must not change what a program does."""

import pytest

from shapebisect.probe.protocol import Rerun

PROGRAMS = {
    "a view made under no_grad": "nn.Embedding(5, 2, padding_idx=0)",
    "swap_tensors": (
        "a, b = torch.ones(2) * 2, torch.zeros(2) + 1; torch.utils.swap_tensors(a, b)\nassert a[0] == 1"
    ),
    "pickling": (
        "import pickle; m = nn.Linear(2, 2)\n"
        "y = m(torch.ones(2)); assert b'shapeb' not in pickle.dumps((m, y))"
    ),
    "jit.trace": "assert 'clone' not in str(torch.jit.trace(lambda i: i + 1, torch.arange(3)).graph)",
    "jit.script": "assert torch.jit.script(nn.Sequential(nn.ReLU()))(torch.ones(1)) == 1",
    "fx": "import torch.fx; assert 'self' in torch.fx.symbolic_trace(nn.Sequential(nn.Linear(2, 2))).code",
    "export": "torch.export.export(nn.Linear(2, 2), (torch.ones(3, 2),))",
    "a default device": "with torch.device('meta'): assert nn.Linear(2, 2)(torch.ones(2)).is_meta",
    "sparse": "torch.eye(3).to_sparse_csr() @ torch.ones(3); torch.eye(3).to_sparse().coalesce().values()",
    "nested": "torch.nested.nested_tensor([torch.ones(2), torch.ones(3)]) * 2",
    "lazy layers": "m = nn.LazyLinear(2); m(torch.ones(3)); m(torch.ones(3))",
    "a subclass": "class T(torch.Tensor): pass\nassert type(nn.ReLU()(torch.ones(1).as_subclass(T))) is T",
    "weight_norm": "nn.utils.parametrizations.weight_norm(nn.Linear(2, 2))(torch.ones(2)).sum().backward()",
    "functional_call": (
        "m = nn.Linear(1, 1)\ntorch.func.functional_call(m, dict(m.named_parameters()), torch.ones(1))"
    ),
    "jacobians": "torch.func.hessian(lambda x: x.sin().sum())(torch.ones(2))",
    "freed tensors": (
        "import weakref; x = torch.ones(9) * 2; ref = weakref.ref(x)\nx.sum(); del x; assert ref() is None"
    ),
    "no graph break": (
        "torch.compile(nn.Sequential(nn.Linear(2, 2)), backend='eager', fullgraph=True)(torch.ones(2))"
    ),
    "an iterable dataset": (
        "class Stream(torch.utils.data.IterableDataset):\n"
        "    def __iter__(self): return iter(torch.ones(5, 2))\n"
        "assert len(list(torch.utils.data.DataLoader(Stream(), batch_size=2))) == 3"
    ),
    "no batching": "assert len(list(torch.utils.data.DataLoader([1, 2], batch_size=None))) == 2",
    "dynamo by its own door": (
        "import torch._dynamo\n"
        "torch._dynamo.optimize('eager', nopython=True)(nn.Sequential(nn.Linear(2, 2)))(torch.ones(2))"
    ),
    "reentrant checkpoints": (
        "from torch.utils.checkpoint import checkpoint\n"
        "checkpoint(nn.Linear(2, 2), torch.ones(2, requires_grad=True), use_reentrant=True).sum().backward()"
    ),
    "a scheduler": (
        "import warnings; warnings.simplefilter('error')\n"
        "o = torch.optim.Adam([torch.ones(1, requires_grad=True)])\n"
        "s = torch.optim.lr_scheduler.StepLR(o, 1)\n"
        "o.step(); s.step()"
    ),
}


@pytest.mark.parametrize(
    "settings", [{}, {"rerun": Rerun(focus=1)}, {"compare": 1}], ids=["plain", "close", "compare"]
)
@pytest.mark.parametrize("name", PROGRAMS)
def test_a_program_that_passes_still_passes(lab, name, settings):
    capture = lab.record(PROGRAMS[name], **settings)
    assert capture is None, capture.failure.traceback or capture.failure.message


def test_the_window_is_bounded(lab):
    capture = lab.record(
        "x = torch.ones(1)\nfor _ in range(500): x = x + 1\nx.view(2)", rerun=Rerun(window=50)
    )
    assert capture.trace.recorded == 501 and capture.trace.overflowed
    assert len(capture.trace.graph.ops) == 50


LONG_RUN = """
    weight = torch.ones(1, requires_grad=True)
    for step in range(1, 1000):
        x = torch.ones(1)
        for _ in range(100):
            x = x + 1
        y = (x * weight).exp()
        if step == 900:
            {}
        y.backward()
"""


def test_a_long_run_of_small_ops_is_not_recorded_in_full(lab):
    report = lab.reduce(LONG_RUN.format("y.view(5)"))
    assert (report.status, report.failure.step, report.stats.script_runs) == ("reduced", 900, 1)


def test_a_late_failure_in_backward_still_finds_its_forward_op(lab):
    report = lab.reduce(LONG_RUN.format("y += 1"))
    assert report.lines[0].place.text == "y += 1"


def test_the_window_is_widened_when_the_cause_lies_further_back(lab):
    report = lab.reduce("""
        gate = torch.ones(3, requires_grad=True).sigmoid()
        gate *= 2
        x = torch.ones(1)
        for _ in range(9000):
            x = x + 1
        gate.sum().backward()
    """)
    assert report.lines[0].place.text == "gate *= 2"
    assert any("window was widened" in finding for finding in report.findings)


def test_a_class_method_written_in_c_still_gets_its_class(lab):
    outcome = lab.run("""if True:
        from shapebisect.probe.tracer.patches import Patches

        class Table(dict):
            fromkeys = vars(dict)["fromkeys"]

        class Wide(Table):
            pass

        Patches(None).replace(Table, "fromkeys", lambda original: lambda *args: original(*args, 7))
        made = Wide.fromkeys("a")
        assert (type(made), made) == (Wide, {"a": 7})
    """)
    assert outcome.status == "passed", outcome


def test_a_failure_that_only_the_recording_shows_is_doubted(lab):
    report = lab.reduce("""
        if torch.overrides._get_current_function_mode_stack():
            raise ValueError("watched")
    """)
    assert report.status == "unreduced"
    assert any("Recording may have caused this" in finding for finding in report.findings)


@pytest.mark.parametrize(
    "source",
    [
        "torch.nested.nested_tensor([torch.ones(2, 3), torch.ones(4, 3)], layout=torch.jagged).cumsum(1)",
        "torch.export.export(nn.Linear(3, 2), (torch.ones(4, 5),))",
    ],
    ids=["jagged", "fake"],
)
@pytest.mark.corpus
def test_symbolic_sizes_and_values_cost_no_trace(lab, source):
    assert lab.record(source).trace.raiser is not None
