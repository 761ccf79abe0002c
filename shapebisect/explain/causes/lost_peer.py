from collections.abc import Iterator

from shapebisect.explain.case import Case
from shapebisect.explain.diagnosis import Diagnosis, cause
from shapebisect.model.report import Blame


@cause("lost-peer")
def lost_peer(case: Case) -> Iterator[Diagnosis]:
    """This rank only lost its connection to another, which failed first.

    Example:
        raise RuntimeError("[gloo/transport/tcp/pair.cc:547] Connection closed by peer")

    Silent on:
        raise ConnectionError("Connection closed by peer")
    """
    if case.failure.lost_a_peer:
        yield Diagnosis(
            None,
            "",
            Blame("unclear", "this rank did nothing wrong, and another one's failure is the one to look at"),
        )
