"""What the diagnoses of a batch that cannot be collated share."""

from collections import Counter

from shapebisect.explain.case import Case
from shapebisect.model.value import Shape, Value


def odd_one_out(case: Case) -> tuple[int, Value, Shape] | None:
    """Among the items that collation was given: one whose shape is not the usual, and the usual."""
    items, fetching = case.operands, case.trace.fetching
    if fetching is None or len(items) != len(fetching.indices) or len(items) < 2:
        return None
    usual = Counter(item.shape or () for item in items).most_common(1)[0][0]
    odd = (
        (index, item, usual)
        for index, item in zip(fetching.indices, items, strict=True)
        if item.shape != usual
    )
    return next(odd, None)
