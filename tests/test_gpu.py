import pytest

from shapebisect.model.argument import Call, Ref, Symbol
from shapebisect.model.editing import on_cpu
from shapebisect.model.graph import Graph, Op
from shapebisect.model.value import Value
from shapebisect.render.script import render
from tests.lab import said


def test_a_graph_from_a_device_is_moved_to_the_cpu_whole(lab):
    autocast = Call(Symbol("torch.autocast"), ("cuda",))
    ops = (
        Op(2, "method", "cuda", args=(Ref(1),), result=Ref(3), regions=(autocast,), was=()),
        Op(4, "method", "to", args=(Ref(3), "cuda:1"), regions=(autocast,), was=()),
    )
    values = {it: Value(it, (2,), "float32", "cuda", storage=it) for it in (1, 3)}
    graph = Graph(ops, values, raiser=4, fault=4)
    assert 'device="cuda"' in render(graph).program.source
    assert lab.run(render(on_cpu(graph)).program).status == "passed"


@pytest.mark.gpu
def test_a_failure_that_needs_no_device_gets_a_cpu_repro(lab):
    report = lab.reduce("torch.ones(5, 6, device='cuda') @ torch.ones(7, 8, device='cuda')")
    assert "cuda" not in report.repro.source
    assert "fails in the same way on cpu" in said(report)


@pytest.mark.gpu
def test_a_failure_that_needs_the_device_keeps_it(lab):
    report = lab.reduce("nn.Linear(6, 3).cuda()(torch.ones(5, 6))")
    assert "cuda" in report.repro.source
    assert report.passing.condition == "when all is on cuda"


@pytest.mark.gpu
def test_a_device_side_assert_is_traced_to_its_op(lab):
    report = lab.reduce("""
        rows = nn.Embedding(5, 3).cuda()(torch.tensor([9], device="cuda"))
        rows.exp().sum().item()
    """)
    assert any(line.place.text.startswith("rows =") for line in report.lines)
    assert report.stats.script_runs == 1 and "synchronize" in report.repro.source


@pytest.mark.gpu
def test_out_of_memory_lists_the_largest_tensors(lab):
    report = lab.reduce("""
        cache = torch.ones(2**26, device="cuda")
        cache[:, None] * cache
    """)
    assert "cache 256 MiB" in said(report)


@pytest.mark.gpu
def test_a_step_is_captured_as_a_cuda_graph(lab):
    capture = lab.record("""
        weight, x = torch.ones(4, device="cuda", requires_grad=True), torch.ones(4, device="cuda")
        side = torch.cuda.Stream()
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            (weight * x).sum().backward()
        torch.cuda.current_stream().wait_stream(side)
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            (weight * x).sum().backward()
        graph.replay()
    """)
    assert capture is None


def test_an_absurd_allocation_on_the_cpu_keeps_its_sizes(lab):
    report = lab.reduce("""
        cache = torch.ones(2**23)
        cache[:, None] * cache
    """)
    assert "cache 32 MiB" in said(report)
    assert report.blame.party == "user" and "2**23" in report.repro.source
