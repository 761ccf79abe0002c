from collections.abc import Iterator

from shapebisect.explain.case import Case
from shapebisect.explain.diagnosis import Diagnosis, cause
from shapebisect.explain.mentions import what_the_variant_changes
from shapebisect.explain.searched import searched
from shapebisect.explain.variants import search
from shapebisect.explain.verdicts import on_rejected_input


@cause("input-rejected", turn="fallback")
def input_rejected(case: Case) -> Iterator[Diagnosis]:
    """An op, or a library's function, rejects what your code gives it.

    Example:
        weights = torch.tensor([0.5, -0.25, 0.75]) * 2
        torch.multinomial(weights, 1)

    Silent on:
        raise ValueError("the weights must not be negative")
    """
    if (blame := on_rejected_input(case)) is not None:
        found = search(case)
        # Nearly any op passes on some other size, so that says less than where it fails.
        is_resized = found.change is not None and found.change.aspect in ("size", "rank")
        yield from searched(
            case, blame, found, [] if is_resized else list(what_the_variant_changes(case, found))
        )
