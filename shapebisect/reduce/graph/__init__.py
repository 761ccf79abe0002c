"""Reduces a graph: finds a start that fails the same way, then runs the passes on it."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

from shapebisect.facts.backends import is_compiled
from shapebisect.facts.definitions import statements_at_fault
from shapebisect.facts.slices import can_spell, is_whole
from shapebisect.failures.kind import Aspect, Kind
from shapebisect.model.argument import Symbol
from shapebisect.model.defects import contained
from shapebisect.model.editing import on_cpu
from shapebisect.model.graph import Graph
from shapebisect.reduce.cures import keeping_cures
from shapebisect.reduce.graph import (
    arguments,
    cures,
    definitions,
    dimensions,
    functions,
    ops,
    plainness,
    shapes,
    values,
)
from shapebisect.reduce.graph.oracle import GraphOracle
from shapebisect.reduce.problem import Problem
from shapebisect.reduce.trials import Trials

Pass = Callable[[Problem[Graph]], None]

MOST_OPS = 20_000
"""In a slice to start from. Each candidate of a longer one would take seconds to write."""

PASSES: list[tuple[Aspect, Pass]] = [
    ("ops", functions.lighten_backend),
    ("ops", ops.bypass_ops),
    ("ops", ops.cut_ops),
    ("ops", functions.unwrap_calls),
    ("values", values.simplify_values),
    ("sizes", shapes.shrink_all_sizes),
    ("arguments", arguments.drop_elements),
    ("arguments", arguments.drop_keyword_arguments),
    ("least sizes", shapes.shrink_tied_sizes),
    ("least sizes", shapes.shrink_single_sizes),
    ("least sizes", shapes.bisect_thresholds),
    ("polish", functions.drop_parameters),
    ("rank", arguments.drop_positional_arguments),
    ("polish", plainness.drop_regions),
    ("plainness", plainness.make_plain),
    ("rank", dimensions.drop_dimensions),
    ("polish", values.merge_inputs),
    ("polish", arguments.simplify_scalars),
]
"""Largest steps first, each with what it changes."""


def find_start(kind: Kind, trials: Trials, on_best: Callable[[Graph], None]) -> Problem[Graph] | None:
    """A problem that starts from the smallest slice of the trace that fails as the script did."""
    oracle = GraphOracle(kind, trials)
    for graph in _starts(kind):
        outcome = trials.run(oracle.program(graph))
        if oracle.fails(graph, outcome):
            start = oracle.with_outcome(graph, outcome)
            on_best(start)
            # Code that fails in eager mode too shows nothing of the compiler, and is quick to rule out.
            is_valid = partial(functions.passes_in_eager, trials=trials)
            screened = is_compiled(start) and start.contrast is None and is_valid(start)
            return Problem(start, oracle, trials, on_best, is_valid if screened else lambda case: True)
    return None


def reduce_graph(problem: Problem[Graph], kind: Kind) -> None:
    # Lifted code comes first: at tiny sizes the failure may outlive the line that causes it.
    if not kind.about_values:
        with contained("pruning your definitions"):
            definitions.prune_definitions(problem, statements_at_fault(problem.best, kind.failure))
    passes = passes_for(kind)
    if kind.about_values or kind.longest_wait:  # a change may pass by luck, or costs a whole wait
        problem.run(passes)
    else:
        problem.run([reduce for aspect, reduce in PASSES if aspect == "ops"])
        keeping_cures(problem, cures.changes_to(problem.best), lambda: problem.run(passes))
    if not kind.longest_wait:
        problem.consider(replace(problem.best, compact=True))


def passes_for(kind: Kind) -> list[Pass]:
    instead: dict[Pass, Pass] = {}
    if kind.only_own_numbers:
        instead[values.simplify_values] = values.simplify_to_own_numbers
    return [instead.get(reduce, reduce) for aspect, reduce in PASSES if aspect not in kind.spared()]


def _starts(kind: Kind) -> Iterator[Graph]:
    trace = kind.capture.trace
    if trace is None:
        return
    for piece in kind.starts(trace):
        if len(piece.ops) > MOST_OPS or not is_whole(piece):
            continue
        piece = piece.pruned() if trace.in_backward else _with_idle_hooks(piece.pruned())
        piece = definitions.lifted(piece, kind.capture.sources)
        if all(map(can_spell, piece.ops)):
            if piece.contrast is None or piece.contrast.kind != "device":
                yield on_cpu(piece)  # a repro on the CPU runs for everyone
            yield piece


def _with_idle_hooks(graph: Graph) -> Graph:
    """A layer's backward hook wraps its output, whatever the hook itself does."""
    idle = (Symbol("lambda *_: None", ""),)
    return graph.with_values(*(replace(value, hooks=idle) for value in graph.values.values() if value.hooks))
