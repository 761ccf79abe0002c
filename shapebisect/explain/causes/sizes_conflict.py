from collections.abc import Iterator

from shapebisect.explain.case import Case
from shapebisect.explain.conflict.accounts import accounts, conflict_in
from shapebisect.explain.diagnosis import Diagnosis, cause


@cause("sizes-conflict", turn="conflict")
def sizes_conflict(case: Case) -> Iterator[Diagnosis]:
    """Two sizes or ranks do not fit. Both are followed back, and edits on the way are replayed.

    Example:
        text, image = torch.ones(5, 3), torch.ones(5, 3)
        both = torch.cat([text, image])
        head = nn.Linear(6, 2)
        F.cross_entropy(head(both), torch.zeros(5).long())

    Silent on:
        torch.multinomial(-torch.ones(3), 1)
    """
    if conflict_in(case) == "size":
        yield from accounts(case)
