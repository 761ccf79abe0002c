"""A pass that lowers the rank of inputs."""

import re
from collections.abc import Iterator
from dataclasses import replace

from shapebisect.facts.sizes import axis_nodes, without_axis
from shapebisect.model.graph import Graph, Op
from shapebisect.reduce.problem import Problem

_BATCHED = re.compile(r"(?i)conv|norm|pool|rnn|lstm|gru|attention|transformer|entropy|nll")
"""Most of these accept an input without its batch axis, but nobody reads one so."""


def drop_dimensions(problem: Problem[Graph]) -> None:
    """Drop axes of size 1, from all inputs together or from one. Tensors keep at least one."""
    if any(_BATCHED.search(problem.best.short_title(op)) for op in problem.best.ops):
        return
    while problem.first(_lower_ranks(problem.best)):
        pass


def _lower_ranks(graph: Graph) -> Iterator[Graph]:
    inputs = [value for value in graph.inputs if len(value.shape or ()) > 1 and 1 in (value.shape or ())]
    flat = [
        replace(it, shape=(it.numel,))
        for it in inputs
        if it.numel in (it.shape or ()) and not it.layout.order
    ]
    if flat:
        yield graph.with_values(*flat).with_ops(_renumbered(graph, op, None) for op in graph.ops)
    for group in [inputs, *([value] for value in inputs)]:
        for axis in range(max((len(value.shape or ()) for value in group), default=0)):
            having = [value for value in group if (value.shape or ())[axis : axis + 1] == (1,)]
            if having and (group is inputs or not axis):
                lower = graph.with_values(*(without_axis(value, axis) for value in having))
                yield (
                    lower.with_ops(_renumbered(graph, op, axis) for op in graph.ops)
                    if group is inputs
                    else lower
                )


def _renumbered(graph: Graph, op: Op, gone: int | None) -> Op:
    """With the op's axis numbers as they are once an axis is gone; with None, once one axis is left."""
    axes = {at: node for at in axis_nodes(graph, op) if isinstance(node := op.nodes[at], int)}
    return op.with_nodes({at: 0 if gone is None else axis - (axis > gone) for at, axis in axes.items()})
