from collections.abc import Iterator
from difflib import SequenceMatcher

from shapebisect.explain.case import Case
from shapebisect.explain.diagnosis import Diagnosis, Mention, cause
from shapebisect.explain.searched import searched
from shapebisect.model.graph import Op
from shapebisect.model.report import Blame

SHARED_LETTERS = 5


@cause("derivative-missing")
def derivative_missing(case: Case) -> Iterator[Diagnosis]:
    """A kernel has no derivative, or no second one.

    Example:
        shape = torch.rand(6, requires_grad=True) + 1
        tail = torch.igamma(shape, torch.rand(6))
        tail.log().mean().backward()

    Silent on:
        torch.rand(6, requires_grad=True).argmax().float().backward()
    """
    kernel = case.symptoms.kernel_without_derivative
    if not kernel or case.raised_by_user:
        return
    op = _op_that_ran(case, kernel)
    first = [Mention(op.place, f"{case.called(op)} runs `{kernel}`, which has no derivative")] if op else []
    yield from searched(
        case, Blame("torch", "forward accepts these inputs, and has no derivative for them"), first=first
    )


def _op_that_ran(case: Case, kernel: str) -> Op | None:
    """Of the ops that the repro needs, the one whose name is most like the kernel's."""
    graph = case.reduced
    if graph is None or case.in_backward:
        return None

    def shared(op: Op) -> int:
        ours, theirs = graph.short_title(op).lower(), kernel.replace("backward", "")
        return SequenceMatcher(None, ours, theirs).find_longest_match().size

    op = max((op for op in graph.ops if op.role != "backward"), key=shared, default=None)
    return op if op is not None and shared(op) >= SHARED_LETTERS else None
