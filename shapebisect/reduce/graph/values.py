"""Passes that give inputs plain values."""

import math
from collections.abc import Iterator
from dataclasses import replace

from shapebisect.facts.comparison import shared_inputs
from shapebisect.model.graph import Graph
from shapebisect.model.value import ONES, RAND, RANDN, ZEROS, Fill, Value, is_inexact, pack_integers
from shapebisect.reduce.problem import Problem

MOST_TO_DECODE = 1 << 16


def _free_inputs(graph: Graph) -> list[Value]:
    shared = shared_inputs(graph)
    return [value for value in graph.inputs if shared is None or value.id in shared]


def simplify_values(problem: Problem[Graph]) -> None:
    """Zeros, ones, one number, seeded noise, small integers."""
    graph = problem.best
    problem.consider(graph.with_values(*(replace(value, fill=ZEROS) for value in _free_inputs(graph))))
    _refill(problem, only_its_own=False)


def simplify_to_own_numbers(problem: Problem[Graph]) -> None:
    """Fill each input with one of the numbers that it held."""
    _refill(problem, only_its_own=True)


def _refill(problem: Problem[Graph], only_its_own: bool) -> None:
    def edits(graph: Graph, number: int) -> Iterator[Graph]:
        if number in graph.values:
            for fill in dict.fromkeys(_fills(graph.values[number], only_its_own)):
                yield graph.with_value(number, fill=fill)

    problem.sweep([value.id for value in _free_inputs(problem.best)], edits)


def _fills(value: Value, only_its_own: bool) -> Iterator[Fill]:
    numbers = value.numbers() if value.numel <= MOST_TO_DECODE else []
    integers = [number for number in numbers if type(number) is int]
    inexact, span = is_inexact(value.dtype), value.range
    known = value.fill.kind in ("data", "full") and span is not None
    for fill in (ZEROS, ONES):
        if not only_its_own or not known or fill.number in numbers:
            yield fill
    if span is not None and value.fill.kind != "full":
        extremes = [max(integers), min(integers)] if integers else [span.high, span.low]
        if span.nans and not only_its_own:
            yield Fill(number=math.nan)
        if inexact and span.low < 0 and (not only_its_own or span.low > -math.inf):
            yield Fill(number=-1.0)
        yield from (Fill(number=number) for number in extremes if not math.isnan(number))
    if inexact and not only_its_own and "float8" not in value.dtype:
        yield from (RANDN, RAND)
    if value.fill.kind == "full" and type(value.fill.number) is float and math.isfinite(value.fill.number):
        yield Fill(number=float(f"{value.fill.number:.1g}"))
    if integers:
        ranks = {number: rank for rank, number in enumerate(sorted({0, *filter((0).__le__, integers)}))}
        yield Fill("data", data=pack_integers([ranks.get(number, -1) for number in integers], value.dtype))


def merge_inputs(problem: Problem[Graph]) -> None:
    """Use one input twice where two are alike, unless they are the operands of one op, and have roles."""

    def edits(graph: Graph, number: int) -> Iterator[Graph]:
        inputs = _free_inputs(graph)
        for value in (it for it in inputs if it.id == number):
            for other in inputs[: inputs.index(value)]:
                apart = not {op.id for op in graph.users[value.id]} & {op.id for op in graph.users[other.id]}
                if apart and _look(value) == _look(other):
                    yield graph.rewired({value.id: other.id}).pruned()

    problem.sweep([value.id for value in _free_inputs(problem.best)], edits)


def _look(value: Value) -> tuple[object, ...]:
    return value.was, value.shape, value.dtype, value.device, value.layout, value.fill, value.requires_grad
