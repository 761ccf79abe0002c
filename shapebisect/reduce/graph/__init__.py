"""Reduces a graph: finds a start that fails the same way, then runs the passes on it."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from shapebisect.facts.backends import is_compiled
from shapebisect.facts.definitions import statements_at_fault
from shapebisect.model.capture import Capture
from shapebisect.model.failure import headline
from shapebisect.model.graph import Graph
from shapebisect.reduce.graph import (
    arguments,
    definitions,
    dimensions,
    functions,
    ops,
    plainness,
    shapes,
    values,
)
from shapebisect.reduce.graph.oracle import GraphOracle
from shapebisect.reduce.graph.starts import starts
from shapebisect.reduce.problem import Problem
from shapebisect.reduce.trials import Trials

Pass = Callable[[Problem[Graph]], None]

STRUCTURE: list[Pass] = [functions.lighten_backend, ops.bypass_ops, ops.cut_ops, functions.unwrap_calls]
COARSE: list[Pass] = [shapes.shrink_all_sizes, arguments.drop_elements, arguments.drop_keyword_arguments]
FINE: list[Pass] = [shapes.shrink_tied_sizes, shapes.shrink_single_sizes, shapes.bisect_thresholds]
POLISH: list[Pass] = [
    functions.drop_parameters,
    arguments.drop_positional_arguments,
    plainness.drop_regions,
    plainness.make_plain,
    dimensions.drop_dimensions,
    values.merge_inputs,
    arguments.simplify_scalars,
]


def find_start(capture: Capture, trials: Trials, on_best: Callable[[Graph], None]) -> Problem[Graph] | None:
    """A problem that starts from the smallest slice of the trace that fails as the script did."""
    oracle = GraphOracle(capture.failure, trials)
    for graph in starts(capture):
        outcome = trials.run(oracle.program(graph))
        if oracle.fails(graph, outcome):
            start = oracle.with_outcome(graph, outcome)
            on_best(start)
            # Code that fails in eager mode too shows nothing of the compiler, and is quick to rule out.
            is_valid = partial(functions.passes_in_eager, trials=trials)
            screened = is_compiled(start) and start.contrast is None and is_valid(start)
            return Problem(start, oracle, trials, on_best, is_valid if screened else lambda case: True)
    return None


def reduce_graph(problem: Problem[Graph], capture: Capture) -> None:
    failure = capture.failure
    # Lifted code comes first: at tiny sizes the failure may outlive the line that causes it.
    if failure.kind not in ("nan", "mismatch"):  # there, any cut would make the result wrong in a new way
        definitions.prune_definitions(problem, statements_at_fault(problem.best, failure))
    problem.run(passes_for(capture))
    if failure.kind != "hang":
        problem.consider(replace(problem.best, compact=True))


def passes_for(capture: Capture) -> list[Pass]:
    failure = capture.failure
    fills: Pass = partial(values.simplify_values, only_its_own=failure.kind == "nan")
    if capture.trace is not None and capture.trace.largest:  # smaller sizes would really be allocated
        return [*STRUCTURE, fills]
    if failure.kind == "hang":  # each candidate that still hangs costs a whole timeout
        return [*STRUCTURE, fills, *COARSE, plainness.make_plain]
    passes = [*STRUCTURE, fills, *COARSE, *FINE, *POLISH]
    if dimensions.ABOUT_RANK.search(headline(failure.message)):  # other ranks would fail for other reasons
        passes.remove(dimensions.drop_dimensions)
        passes.remove(arguments.drop_positional_arguments)
    if failure.error == "GradcheckError":  # in float32, or at another rank, a right backward fails it too
        return [*STRUCTURE, fills, *COARSE, *FINE]
    return passes
