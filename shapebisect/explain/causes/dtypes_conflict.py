from collections.abc import Iterator

from shapebisect.explain.case import Case
from shapebisect.explain.conflict.accounts import accounts, conflict_in
from shapebisect.explain.diagnosis import Diagnosis, cause


@cause("dtypes-conflict", turn="conflict")
def dtypes_conflict(case: Case) -> Iterator[Diagnosis]:
    """An op is given a dtype that it, or another operand, does not go with.

    Example:
        labels = torch.tensor([0, 2, 1], dtype=torch.float)
        F.cross_entropy(torch.randn(3, 4), labels)

    Silent on:
        F.cross_entropy(torch.randn(3, 4), torch.tensor([0, 2]))
    """
    if conflict_in(case) == "dtype":
        yield from accounts(case)
