from collections.abc import Iterator

from shapebisect.explain.case import Case, source_of
from shapebisect.explain.diagnosis import Diagnosis, Mention, cause
from shapebisect.explain.upstream import entry_of
from shapebisect.facts.ranks import Side, disagreement, ranks_named
from shapebisect.model.report import Blame

MOST_SIDES = 4


@cause("ranks-differ", turn="decisive")
def ranks_differ(case: Case) -> Iterator[Diagnosis]:
    """The ranks of a job meet in different collectives, give one different tensors, or one never comes."""
    sides = disagreement(case.capture)
    if not sides:
        return
    names = {side.collective.name if side.collective else None for side in sides}
    in_backward = {side.collective.in_backward for side in sides if side.collective}
    by_size = len(names) == len(in_backward) == 1
    doings = [_gives(side) if by_size else _is_at(side) for side in sides[:MOST_SIDES]]
    account = ", and ".join(doings)
    mentions = [Mention(side.place, doing) for side, doing in zip(sides, doings, strict=False)]
    if by_size:
        head = Mention(sides[0].place, f"`{names.pop()}` needs tensors alike on all ranks, but {account}")
        mentions = [*_where_sizes_part(case, sides), head, *mentions[1:]]
        reason = "the ranks give one collective different tensors"
    else:
        mentions[0] = Mention(sides[0].place, account)
        reason = "every rank must make the same collective calls, in the same order"
    yield Diagnosis(*mentions[0], Blame("user", reason), also=tuple(mentions[1:]))


def _subject(side: Side, one: str, several: str) -> str:
    return f"{ranks_named(side.ranks)} {one if len(side.ranks) == 1 else several}"


def _is_at(side: Side) -> str:
    where = f" at {side.place}" if side.place else ""
    if side.has_left:
        return _subject(side, "has ended", "have ended")
    if side.collective is None:
        return _subject(side, "is", "are") + f" in no collective{where}"
    name = f"`{side.collective.name}`"
    what = f"backward ({name})" if side.collective.in_backward else name
    return _subject(side, "is", "are") + f" in {what}{where}"


def _gives(side: Side) -> str:
    assert side.collective is not None
    tensors = zip(side.collective.dtypes, side.collective.shapes, strict=False)
    return _subject(side, "gives", "give") + " " + ", ".join(f"{dtype} {shape}" for dtype, shape in tensors)


def _where_sizes_part(case: Case, sides: list[Side]) -> Iterator[Mention]:
    """Only the ops of the rank that failed first are at hand."""
    assert case.capture.rank is not None
    own = next(side for side in sides if case.capture.rank.number in side.ranks)
    other = next(side for side in sides if side is not own)
    assert own.collective is not None and other.collective is not None
    mine, theirs = (next(iter(it.shapes), ()) for it in (own.collective, other.collective))
    given = [value for value in case.operands if value.shape == mine]
    if not given or not mine or mine[1:] != theirs[1:] or len(mine) != len(theirs) or mine == theirs:
        return
    entry = entry_of(case.graph, given[-1], lambda value: (value.shape or ())[:1] == mine[:1])
    if place := source_of(entry):
        rows = f"{theirs[0]} rows on {ranks_named(other.ranks)} against {mine[0]} on {ranks_named(own.ranks)}"
        yield Mention(place, f"`{own.collective.name}` gets {rows}; the {mine[0]} rows begin here")
