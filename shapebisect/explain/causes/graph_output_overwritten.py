from collections.abc import Iterator

from shapebisect.explain.case import Case
from shapebisect.explain.diagnosis import Diagnosis, Mention, cause
from shapebisect.explain.mentions import where_it_fails
from shapebisect.explain.upstream import feeding
from shapebisect.model.report import Blame

_MODES = ("reduce-overhead", "max-autotune", "cudagraphs")


@cause("graph-output-overwritten", turn="decisive")
def graph_output_overwritten(case: Case) -> Iterator[Diagnosis]:
    """The output of a CUDA graph is used after the graph has run again, and has written over it.

    Example:
        words = "accessing tensor output of CUDAGraphs that has been overwritten by a subsequent run"
        step = torch.compile(lambda x: x + 1, backend="eager")
        first = step(torch.ones(2))
        second = step(torch.ones(2))
        torch._assert_async(first.sum() < 0, words)

    Silent on:
        torch.compile(lambda x: x + 1, backend="eager")(torch.ones(2)).view(3)
    """
    if not case.symptoms.graph_output_overwritten:
        return
    graph = case.trace.graph
    makers = [graph.makers.get(it.id) for it in feeding(graph, case.raiser)] if case.raiser else []
    calls = [op for op in makers if op is not None and op.role == "wrapped"]
    calls = calls or [op for op in reversed(graph.ops) if op.role == "wrapped"]
    says = "a CUDA graph writes each result to the same memory, so clone this one before the next call"
    lines = [
        *(Mention(op.place, says) for op in calls[:1]),
        *(
            Mention(it.place, "turns CUDA graphs on")
            for it in case.code.calls("compile")
            if any(mode in it.text for mode in _MODES)
        ),
        where_it_fails(case),
    ]
    blame = Blame("user", "the output of a CUDA graph is kept past the graph's next run")
    yield Diagnosis(*lines[0], blame, also=tuple(lines[1:]))
