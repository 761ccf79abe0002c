from collections.abc import Iterator

from shapebisect.explain.case import Case, place_of
from shapebisect.explain.diagnosis import Diagnosis, Mention, cause
from shapebisect.explain.nans import first_nan
from shapebisect.explain.upstream import feeding, item_of
from shapebisect.explain.variants import search
from shapebisect.model.report import Blame
from shapebisect.model.value import Value


@cause("nan-operand")
def nan_operand(case: Case) -> Iterator[Diagnosis]:
    """An op raises because what it is given holds NaN.

    Example:
        counts = torch.zeros(4)
        shares = counts / counts.sum()
        torch.multinomial(shares * 2, 1)

    Silent on:
        torch.full((3,), torch.nan) + torch.ones(4)
    """
    fault = case.fault
    if fault is None or case.failure.kind != "exception" or not any(map(_holds_nan, case.operands)):
        return
    found = search(case, "finite")
    if found.passing is None and not case.symptoms.is_about_nan:
        return
    holders = [it for it in feeding(case.graph, fault) if _holds_nan(it)]
    first = min(holders, key=lambda it: it.id)
    lines = [Mention(place_of(first), "the earliest tensor that is known to hold NaN is made here")]
    for value in (it for it in holders if it.batch):
        position = first_nan(value)
        if position is not None and (item := item_of(case.graph, value, position)):
            lines.insert(0, Mention(item[0].item or item[0].loader, f"dataset item {item[1]} holds NaN"))
            break
    blame = Blame("user", "the op is given NaN")
    yield Diagnosis(*lines[0], blame, also=tuple(lines[1:]), passing=found.passing)


def _holds_nan(value: Value) -> bool:
    return value.range is not None and value.range.nans > 0
