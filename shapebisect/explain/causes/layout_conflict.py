from collections.abc import Iterator

from shapebisect.explain.case import Case
from shapebisect.explain.conflict.accounts import accounts, conflict_in
from shapebisect.explain.diagnosis import Diagnosis, cause


@cause("layout-conflict", turn="conflict")
def layout_conflict(case: Case) -> Iterator[Diagnosis]:
    """An op such as `view` needs a contiguous tensor.

    Example:
        columns = torch.ones(3, 4).t()
        columns.view(-1)

    Silent on:
        torch.ones(3, 4).t().view(5)
    """
    if conflict_in(case) == "layout":
        yield from accounts(case)
