"""Passes that shrink the sizes in a graph."""

from collections.abc import Iterator
from dataclasses import replace

from shapebisect.facts.sizes import TINY, Slot, mapped, resized, sizes, slots
from shapebisect.model.graph import Graph
from shapebisect.model.value import CONTIGUOUS
from shapebisect.reduce.problem import Problem
from shapebisect.reduce.sizes import Sizes


def _has_data(graph: Graph) -> bool:
    return any(value.fill.kind == "data" for value in graph.inputs)


def shrink_all_sizes(problem: Problem[Graph]) -> None:
    Sizes(problem, sizes, mapped).shrink_all()


def shrink_tied_sizes(problem: Problem[Graph]) -> None:
    Sizes(problem, sizes, mapped).shrink_tied()
    # What data holds of the failure lies in one of its halves.
    while _has_data(problem.best) and problem.first(_halves(problem.best)):
        pass


def _halves(graph: Graph) -> Iterator[Graph]:
    held = {size for value in graph.inputs if value.fill.kind == "data" for size in value.shape or ()}
    for size in (size for size in sizes(graph) if size in held):
        for from_end in (False, True):
            yield mapped(graph, {size: (size + 1) // 2}, from_end)


def shrink_single_sizes(problem: Problem[Graph]) -> None:
    """Split a group whose sizes are equal only by chance: by axis, by owner, then one by one."""
    found = slots(problem.best)
    groups: dict[tuple[object, ...], list[Slot]] = {}
    for slot, size in found.items():
        if size <= 1:
            continue
        shape = problem.best.values[slot.owner].shape if slot.kind == "axis" else None
        keys: list[tuple[object, ...]] = [(2, size, slot), (1, size, slot.owner)]
        if shape is not None:
            keys += [
                (0, size, "from the left", slot.at),
                (0, size, "from the right", len(shape) - slot.at),
            ]
        for key in keys:
            groups.setdefault(key, []).append(slot)
    parts = dict.fromkeys(tuple(groups[key]) for key in sorted(groups, key=lambda key: str(key[0])))

    def edits(graph: Graph, part: tuple[Slot, ...]) -> Iterator[Graph]:
        now = slots(graph)
        size = min(now.get(slot, 0) for slot in part)
        rest = [slot for slot in now if now[slot] == size and slot not in part]
        for new in range(1, min(size, 3)):
            yield resized(graph, dict.fromkeys(part, new))
            if len(rest) > 1 and size > TINY:
                yield resized(graph, dict.fromkeys(rest, new))

    problem.sweep(parts, edits)


def bisect_thresholds(problem: Problem[Graph]) -> None:
    for value in problem.best.inputs:
        # A limit on the number of elements is one threshold, and not one for each axis.
        if sum(size > 1 for size in value.shape or ()) > 1 and value.numel > TINY**2:
            problem.consider(
                problem.best.with_values(replace(value, shape=(value.numel,), layout=CONTIGUOUS))
            )
    Sizes(problem, sizes, mapped).bisect()
