"""Compares the ranks of one job: which failed first, and where their collectives part ways."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from enum import IntEnum

from shapebisect.facts.symptoms import Symptoms
from shapebisect.model.capture import Capture
from shapebisect.model.failure import Place
from shapebisect.model.rank import DEFAULT_GROUP, Collective, RankState

# In the others, such as `scatter` and `all_to_all`, ranks may give tensors of different sizes.
_NEED_EQUAL_TENSORS = ("all_reduce", "all_gather", "reduce", "reduce_scatter", "broadcast")


class Fate(IntEnum):
    """How a rank ended. The lower, the more it tells of the job's failure."""

    FAILED = 0
    FAILED_IN_A_COLLECTIVE = 1
    """It timed out or stalled there, or was sent what it did not expect."""
    STALLED_ELSEWHERE = 2
    LOST_A_PEER = 3
    TERMINATED = 4
    RAN_TO_ITS_END = 5


@dataclass(frozen=True)
class Side:
    """Ranks that did the same at the point where others did not."""

    ranks: tuple[int, ...]
    collective: Collective | None
    """None if they never got there."""
    state: RankState
    """That of the first of them."""

    @property
    def place(self) -> Place | None:
        if self.collective is not None:
            return next(iter(self.collective.stack), None)
        return next(iter(self.state.failure.stack), None)

    @property
    def has_left(self) -> bool:
        return self.collective is None and self.state.rank.ended


def fate_of(state: RankState) -> Fate:
    rank, failure = state.rank, state.failure
    if rank.ended:
        return Fate.RAN_TO_ITS_END
    if failure.error == "SIGTERM":
        return Fate.TERMINATED
    if failure.lost_a_peer and not Symptoms(failure.message).timed_out:
        return Fate.LOST_A_PEER
    waiting = rank.calling or not all(collective.done for collective in rank.collectives)
    stopped_there = waiting and (failure.kind == "hang" or failure.error == "SIGABRT")
    if stopped_there or Symptoms(failure.message).is_from_a_transport:
        return Fate.FAILED_IN_A_COLLECTIVE
    return Fate.STALLED_ELSEWHERE if failure.kind == "hang" else Fate.FAILED


def as_one_job(captures: Sequence[Capture]) -> Capture:
    """The capture of the rank that failed first, with the others as its peers."""

    def order(capture: Capture) -> tuple[Fate, int, float]:
        # The step comes before the time, since the clocks of machines differ.
        return fate_of(states_of(capture)[0]), capture.failure.step or 0, capture.time

    first, *others = sorted(captures, key=order)
    peers = sorted((states_of(capture)[0] for capture in others), key=lambda state: state.rank.number)
    if order(first)[0] is Fate.TERMINATED:  # it was ended from outside, so no line of its own is at fault
        first = replace(first, failure=replace(first.failure, stack=()))
    return replace(first, peers=tuple(peers))


def states_of(capture: Capture) -> list[RankState]:
    """Its own comes first."""
    return [RankState(capture.rank, capture.failure), *capture.peers] if capture.rank else []


def disagreement(capture: Capture) -> list[Side]:
    """What each rank did at the first collective on which they differ; nothing if a rank failed by itself.

    The side with the fewest ranks comes first, as the likeliest to be at fault.
    """
    states = states_of(capture)
    if not capture.peers or fate_of(states[0]) in (Fate.FAILED, Fate.TERMINATED):
        return []
    by_rank = {state.rank.number: state for state in states}
    found = list(_differences(by_rank))
    # Ranks that meet in different calls leave others behind, so a rank that is missing counts last.
    found.sort(key=lambda sides: any(side.collective is None for side in sides))
    return sorted(found[0], key=_suspicion) if found else []


def _suspicion(side: Side) -> tuple[bool, int, bool, tuple[int, ...]]:
    """DDP's own exchange in backward is the same on every rank that gets there."""
    collective = side.collective
    return collective is None, len(side.ranks), collective is not None and collective.in_backward, side.ranks


def _differences(states: dict[int, RankState]) -> Iterator[list[Side]]:
    """The first in each group."""
    groups: dict[str, dict[int, dict[int, Collective]]] = defaultdict(lambda: defaultdict(dict))
    for number, state in states.items():
        for collective in state.rank.collectives:
            groups[collective.group][number][collective.number] = collective
    for group, members in groups.items():
        # Each rank keeps only its latest.
        first = max(min(calls) for calls in members.values())
        last = max(max(calls) for calls in members.values())
        ranks = sorted(states if group == DEFAULT_GROUP and first == 1 else members)
        for number in range(first, last + 1):
            alike: dict[object, list[int]] = defaultdict(list)
            for rank in ranks:
                alike[_outline(members[rank].get(number))].append(rank)
            if len(alike) > 1:
                yield [Side(tuple(it), members[it[0]].get(number), states[it[0]]) for it in alike.values()]
                break


def _outline(collective: Collective | None) -> object:
    """What must be the same on every rank."""
    if collective is None:
        return None
    pads = collective.backend == "nccl" and collective.name == "all_gather"
    if collective.name not in _NEED_EQUAL_TENSORS or pads:
        return collective.name
    return collective.name, tuple(map(math.prod, collective.shapes)), collective.dtypes


def ranks_named(ranks: Sequence[int]) -> str:
    """Such as `rank 3` or `ranks 0-2, 5`."""
    runs: list[list[int]] = []
    for rank in sorted(ranks):
        if runs and runs[-1][-1] == rank - 1:
            runs[-1].append(rank)
        else:
            runs.append([rank])
    named = ", ".join(str(run[0]) if len(run) == 1 else f"{run[0]}-{run[-1]}" for run in runs)
    return f"rank {named}" if len(ranks) == 1 else f"ranks {named}"
