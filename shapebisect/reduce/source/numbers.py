"""Shrinks the numbers in the source. Sizes that must agree are mostly equal, or multiples of one another."""

from collections.abc import Iterator, Mapping
from itertools import combinations

import libcst as cst

from shapebisect.reduce.source.draft import Draft, is_seeding
from shapebisect.reduce.source.problem import SourceProblem
from shapebisect.syntax.tree import Node, callee, dotted, find

_MOST_GROUPS_TO_PAIR = 6
_TAKES_AXES = {"transpose", "permute", "size", "flatten", "squeeze", "unsqueeze"}


def _integers(problem: SourceProblem) -> list[cst.Integer]:
    best, frozen = problem.best, problem.frozen()
    found = [
        node for node in find(best.module, cst.Integer) if node.evaluated_value > 1 and node not in frozen
    ]
    return [
        node for node in found if not is_seeding(best.scopes.statement(node)) and not _is_axis(best, node)
    ]


def _is_axis(draft: Draft, node: Node) -> bool:
    """An axis is no size, and must not move with the sizes that happen to equal it."""
    for outer in draft.scopes.ancestors(node):
        if isinstance(outer, cst.Arg) and dotted(outer.keyword) == "dim":
            return True
        if isinstance(outer, cst.Call):
            return callee(outer) in _TAKES_AXES
    return False


def _mapped(problem: SourceProblem, moves: Mapping[int, int]) -> Draft | None:
    numbers = [node for node in _integers(problem) if node.evaluated_value in moves]
    return problem.best.edited({node: cst.Integer(str(moves[node.evaluated_value])) for node in numbers})


def _values(problem: SourceProblem) -> list[int]:
    return sorted({node.evaluated_value for node in _integers(problem)}, reverse=True)


def shrink_all_numbers(problem: SourceProblem) -> None:
    """All to one, all to two, or each to its rank, which keeps what was equal or larger so."""
    ranks = {value: rank for rank, value in enumerate(reversed(_values(problem)), 1)}
    problem.first(_mapped(problem, new) for new in (dict.fromkeys(ranks, 1), dict.fromkeys(ranks, 2), ranks))


def shrink_numbers_together(problem: SourceProblem) -> None:
    """Each group of equal numbers."""
    shrink_all_numbers(problem)
    for value in _values(problem):
        problem.first(_group_edits(problem, value))


def _group_edits(problem: SourceProblem, value: int) -> Iterator[Draft | None]:
    values = _values(problem)
    if value in values:
        smaller = [other for other in values if other < value]
        for target in dict.fromkeys([1, 2, *smaller[:1]]):
            yield _mapped(problem, {value: target})
        for target in (1, 2) if any(other > value and other % value == 0 for other in values) else ():
            yield _mapped(problem, {old: old // value * target for old in values if old % value == 0})


def shrink_numbers_apart(problem: SourceProblem) -> None:
    """What is left is tied to another size, or must stay above a threshold."""
    if len(_values(problem)) <= _MOST_GROUPS_TO_PAIR:
        for large, little in combinations(_values(problem), 2):
            if {large, little} <= set(_values(problem)):
                problem.first(_pair_edits(problem, large, little))
    problem.each(_integers(problem), lambda node: [{node: cst.Integer("1")}])
    for value in _values(problem):
        _bisect(problem, value)
    floats = [node for node in find(problem.best.module, cst.Float) if node not in problem.frozen()]
    long = [node for node in floats if len(node.value) > len("0.01")]
    problem.first(problem.best.edited({node: cst.Float(plain) for node in long}) for plain in ("1.0", "0.1"))


def _pair_edits(problem: SourceProblem, large: int, little: int) -> Iterator[Draft | None]:
    for targets in ((1, 1), (2, 1), (3, 2), (large - little + 1, 1)):
        yield _mapped(problem, dict(zip((large, little), targets, strict=True)))


def _bisect(problem: SourceProblem, value: int) -> None:
    positions = [index for index, node in enumerate(_integers(problem)) if node.evaluated_value == value]

    def holds(target: int) -> bool:
        numbers = _integers(problem)
        return problem.consider(
            problem.best.edited({numbers[at]: cst.Integer(str(target)) for at in positions})
        )

    # Most numbers that are left are exact; one that is a threshold survives a small step down.
    steps = (target for target in (value // 2, value - 1) if positions and target > 1 and holds(target))
    value, passing = next(steps, 0), 1
    while value - passing > 1:
        middle = (value + passing) // 2
        if holds(middle):
            value = middle
        else:
            passing = middle
