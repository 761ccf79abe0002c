"""The changes to a graph that may cure it: another axis, a keyword dropped, an op skipped."""

from collections.abc import Iterator
from functools import partial

from shapebisect.facts.sizes import axis_nodes
from shapebisect.model.editing import without_keywords
from shapebisect.model.graph import Graph
from shapebisect.reduce.cures import Change
from shapebisect.reduce.graph.ops import bypassed, removable


def changes_to(graph: Graph) -> Iterator[Change[Graph]]:
    fault = graph.by_id[graph.fault]
    rank = max((len(value.shape or ()) for value in graph.tensors(fault.inputs)), default=0)
    if len(axis_nodes(graph, fault)) == 1:
        yield from (Change(partial(_with_axis, axis), must_pass=True) for axis in range(rank))
    yield from (Change(partial(_skipping, number)) for number in reversed(removable(graph)))
    for op in reversed(graph.ops):
        for key, _ in op.kwargs:
            if key != "backend":  # the default is the slowest
                yield Change(partial(_without_keyword, op.id, key))


def _with_axis(axis: int, graph: Graph) -> Graph | None:
    fault = graph.by_id[graph.fault]
    for at in axis_nodes(graph, fault):
        return graph.with_op(fault.with_nodes({at: axis}))
    return None


def _skipping(number: int, graph: Graph) -> Graph | None:
    return bypassed(graph, [number]) if number in graph.by_id else None


def _without_keyword(number: int, key: str, graph: Graph) -> Graph | None:
    if number not in graph.by_id or key not in dict(graph.by_id[number].kwargs):
        return None
    return without_keywords(graph, [(number, key)])
