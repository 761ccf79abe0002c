"""Shrinks the sizes of a case, be it a graph or a source. No op is known: running decides what is valid.

Sizes that must agree are mostly equal, or products or sums of one another, so equal ones move together.
"""

import itertools
import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Generic

from shapebisect.facts.sizes import TINY
from shapebisect.reduce.problem import Case, Problem

MOST_TO_SPARE_IN_TURN = 6


@dataclass(frozen=True)
class Sizes(Generic[Case]):
    problem: Problem[Case]
    of: Callable[[Case], list[int]]
    """The distinct sizes above 1, largest first."""
    mapped: Callable[[Case, Mapping[int, int]], Case | None]

    def shrink_all(self) -> None:
        """All ones; else all but one size; else tiny sizes in the same order."""
        best = self.problem.best
        self.problem.first(self.mapped(best, mapping) for mapping in _tiny_mappings(self.of(best)))

    def shrink_tied(self) -> None:
        """Each group of equal sizes, along with those that are a product or a sum of it."""

        def edits(case: Case, size: int) -> Iterator[Case | None]:
            among = self.of(case)
            if size in among:
                for new in range(1, min(size, TINY + 1)):
                    yield from (self.mapped(case, mapping) for mapping in _ties(size, new, among))

        self.problem.sweep(self.of(self.problem.best)[::-1], edits)

    def bisect(self) -> None:
        """Find the least size that fails, for each size that would not become tiny."""
        problem = self.problem
        for failing in self.of(problem.best):
            passing = TINY
            while failing - passing > 1 and failing in self.of(problem.best):
                size = _next_guess(passing, failing)
                ties = _ties(failing, size, self.of(problem.best))[:2]
                if problem.first(self.mapped(problem.best, mapping) for mapping in ties):
                    failing = size
                else:
                    passing = size


def in_the_same_order(among: list[int]) -> dict[int, int]:
    return {size: min(size, rank) for rank, size in enumerate(reversed(among), 2)}


def _tiny_mappings(among: list[int]) -> Iterator[dict[int, int]]:
    ones = dict.fromkeys(among, 1)
    yield ones
    if len(among) <= MOST_TO_SPARE_IN_TURN:
        yield from (ones | {spared: 2} for spared in among)
    yield dict.fromkeys(among, 2)
    yield in_the_same_order(among)
    free = [size for size in among if not _derivation(size, among)[0]]
    if free != among:
        yield from (_with_derived(dict.fromkeys(free, new), among) for new in (1, 2))


def _ties(old: int, new: int, among: list[int]) -> list[dict[int, int]]:
    """One size changed, with each of the ways in which the others may depend on it."""
    return [
        {old: new},
        _with_derived({old: new}, among),
        {size: size // old * new for size in among if size % old == 0},
        {size: size - old + new for size in among if size >= old},
        {size: new for size in among if new < size <= old},
    ]


def _with_derived(mapping: dict[int, int], among: list[int]) -> dict[int, int]:
    derived = dict(mapping)
    for size in sorted(set(among) - mapping.keys()):
        parts, combine = _derivation(size, among)
        if any(part in derived for part in parts):
            derived[size] = combine([derived.get(part, part) for part in parts])
    return derived


def _derivation(size: int, among: list[int]) -> tuple[tuple[int, ...], Callable[[list[int]], int]]:
    """The smaller sizes of which this one is the product or the sum, if it is."""
    smaller = [other for other in among if other < size][:12]
    divisors = [other for other in smaller if size % other == 0]
    for count in (2, 3, 4):
        for parts in itertools.combinations_with_replacement(divisors, count):
            if math.prod(parts) == size:
                return parts, math.prod
    pairs = itertools.combinations_with_replacement(smaller, 2)
    return next((pair for pair in pairs if sum(pair) == size), ()), sum


def _next_guess(passing: int, failing: int) -> int:
    """Limits are mostly powers of two: try the roundest number between, and the one after a round one."""
    if passing >= 1 << 8 and passing.bit_count() == 1:
        return passing + 1
    if failing >= 1 << 8 and (failing - 1).bit_count() == 1:
        return failing - 1
    shift = (passing ^ (failing - 1)).bit_length() - 1
    return (failing - 1) >> shift << shift
