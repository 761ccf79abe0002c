from collections.abc import Iterator

from shapebisect.explain.case import Case
from shapebisect.explain.diagnosis import Diagnosis, cause
from shapebisect.explain.searched import searched
from shapebisect.model.report import Blame


@cause("unexplained", turn="last resort")
def unexplained(case: Case) -> Iterator[Diagnosis]:
    """No other diagnosis fits. The lines are those that take part, and the blame is `unclear`.

    Example:
        import copy
        copy.deepcopy(row for row in "ab")

    Silent on:
        torch.randn(3, 4).t().view(12)
    """
    yield from searched(
        case, Blame("unclear", "nothing that was recorded or run shows the cause"), evidence="guessed"
    )
