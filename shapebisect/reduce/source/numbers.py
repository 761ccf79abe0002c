"""Shrinks the numbers in the source."""

from collections.abc import Mapping

import libcst as cst

from shapebisect.reduce.sizes import Sizes, in_the_same_order
from shapebisect.reduce.source.draft import Draft, is_seeding
from shapebisect.reduce.source.problem import SourceProblem
from shapebisect.syntax.tree import Node, callee, dotted, find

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


def _sizes(problem: SourceProblem) -> Sizes[Draft]:
    """Only the best draft is ever asked about."""

    def values(best: Draft) -> list[int]:
        return sorted({node.evaluated_value for node in _integers(problem)}, reverse=True)

    def mapped(best: Draft, new: Mapping[int, int]) -> Draft | None:
        numbers = [node for node in _integers(problem) if node.evaluated_value in new]
        return best.edited({node: cst.Integer(str(new[node.evaluated_value])) for node in numbers})

    return Sizes(problem, values, mapped)


def shrink_large_model(problem: SourceProblem) -> None:
    """Tiny sizes, so that candidates are quick. None becomes 1, which torch treats apart."""
    sizes, best = _sizes(problem), problem.best
    among = sizes.of(best)
    problem.first(sizes.mapped(best, new) for new in (dict.fromkeys(among, 2), in_the_same_order(among)))


def shrink_numbers_together(problem: SourceProblem) -> None:
    _sizes(problem).shrink_all()
    _sizes(problem).shrink_tied()


def shrink_numbers_apart(problem: SourceProblem) -> None:
    """What is left is equal to another size only by chance, or must stay above a threshold."""
    problem.each(_integers(problem), lambda node: [{node: cst.Integer("1")}])
    _sizes(problem).bisect()
    floats = [node for node in find(problem.best.module, cst.Float) if node not in problem.frozen()]
    long = [node for node in floats if len(node.value) > len("0.01")]
    problem.first(problem.best.edited({node: cst.Float(plain) for node in long}) for plain in ("1.0", "0.1"))
