"""Passes that shrink sizes. They know no op: real execution decides what is valid."""

from collections.abc import Iterator
from dataclasses import replace

from shapebisect.facts.sizes import TINY, Slot, derivation, mapped, resized, sizes, slots, with_ties
from shapebisect.model.graph import Graph
from shapebisect.model.value import CONTIGUOUS
from shapebisect.reduce.problem import Problem


def _has_data(graph: Graph) -> bool:
    return any(value.fill.kind == "data" for value in graph.inputs)


def shrink_all_sizes(problem: Problem[Graph]) -> None:
    """All ones; else all but one size; else tiny sizes in the same order."""
    graph = problem.best
    among = sizes(graph)
    free = [size for size in among if not derivation(size, among)[0]]

    def mappings() -> Iterator[dict[int, int]]:
        yield dict.fromkeys(among, 1)
        for spared in among if len(among) <= 6 else ():
            yield dict.fromkeys(among, 1) | {spared: 2}
        yield dict.fromkeys(among, 2)
        yield {size: min(size, rank) for rank, size in enumerate(reversed(among), 2)}
        for new in (1, 2) if free != among else ():
            yield list(with_ties(dict.fromkeys(free, new), among))[1]

    if among and among[0] > 2:
        problem.first(mapped(graph, mapping) for mapping in mappings())
    else:
        problem.consider(mapped(graph, {2: 1}))


def shrink_tied_sizes(problem: Problem[Graph]) -> None:
    """Shrink each group of equal sizes, along with those that are a product or a sum of it."""

    def edits(graph: Graph, size: int) -> Iterator[Graph]:
        among = sizes(graph)
        for new in range(1, min(size, TINY + 1)) if size in among else ():
            for mapping in with_ties({size: new}, among):
                yield mapped(graph, mapping)

    problem.sweep(sizes(problem.best)[::-1], edits)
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
        shape = problem.best.values[slot.owner].shape if slot.kind == "axis" else None
        keys: list[tuple[object, ...]] = [(2, size, slot), (1, size, slot.owner)]
        if shape is not None:
            keys += [
                (0, size, "from the left", slot.at),
                (0, size, "from the right", len(shape) - slot.at),
            ]
        for key in keys if size > 1 else ():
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
    """Find the least size that fails, for each size that would not become tiny."""
    for value in problem.best.inputs:
        # A limit on the number of elements is one threshold, and not one for each axis.
        if sum(size > 1 for size in value.shape or ()) > 1 and value.numel > TINY**2:
            problem.consider(
                problem.best.with_values(replace(value, shape=(value.numel,), layout=CONTIGUOUS))
            )
    for failing in sizes(problem.best):
        passing = TINY
        while failing - passing > 1 and failing in sizes(problem.best):
            size = _next_guess(passing, failing)
            ties = list(with_ties({failing: size}, sizes(problem.best)))[:2]
            if problem.first(mapped(problem.best, mapping) for mapping in ties):
                failing = size
            else:
                passing = size


def _next_guess(passing: int, failing: int) -> int:
    """Limits are mostly powers of two: try the roundest number between, and the one after a round one."""
    if passing >= 1 << 8 and passing.bit_count() == 1:
        return passing + 1
    if failing >= 1 << 8 and (failing - 1).bit_count() == 1:
        return failing - 1
    shift = (passing ^ (failing - 1)).bit_length() - 1
    return (failing - 1) >> shift << shift
