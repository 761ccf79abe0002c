from collections.abc import Iterator

from shapebisect.explain.case import Case
from shapebisect.explain.diagnosis import Diagnosis, cause
from shapebisect.explain.searched import searched
from shapebisect.model.report import Blame

MOST_ELEMENTS_OF_A_HANG = 1 << 12


@cause("op-crashes")
def op_crashes(case: Case) -> Iterator[Diagnosis]:
    """An op kills the process, or never returns from a small input.

    Example:
        direction = torch.randn(6, 4)[:0]
        torch._weight_norm(direction, torch.ones(0, 1))

    Silent on:
        torch.ones(3) // torch.zeros(4)
    """
    if case.failure.kind in ("signal", "hang"):
        yield from searched(case, _blame(case))


def _blame(case: Case) -> Blame:
    hangs, reduced = case.failure.kind == "hang", case.reduced
    if case.fault is None or not case.has_repro or (hangs and reduced is None):
        return Blame("unclear", "no op was shown to do this alone")
    if not hangs:
        return Blame(case.owner, "no input should make an op kill the process")
    if reduced and any(value.numel > MOST_ELEMENTS_OF_A_HANG for value in reduced.inputs):
        return Blame("unclear", "the op may only be slow at this size")
    return Blame(case.owner, "an op on such small inputs should return or raise")
