"""Passes that make a repro ordinary wherever the failure survives it."""

from collections.abc import Iterator
from dataclasses import replace

from shapebisect.facts.comparison import one_sided
from shapebisect.model.editing import regions_of, retyped, without_region
from shapebisect.model.graph import Graph
from shapebisect.model.value import CONTIGUOUS, is_inexact
from shapebisect.reduce.problem import Problem


def drop_regions(problem: Problem[Graph]) -> None:
    problem.sweep(regions_of(problem.best), lambda graph, region: [without_region(graph, region)])


def make_plain(problem: Problem[Graph]) -> None:
    """Contiguous, float32, on the CPU, no grad, in training mode, with no hooks."""
    graph = problem.best
    odd = [value for value in graph.inputs if "float" in value.dtype and value.dtype != "float32"]
    floats = graph.with_values(*(retyped(value, "float32") for value in odd))
    problem.consider(
        floats.with_ops(
            replace(op, kwargs=tuple(it for it in op.kwargs if it[0] != "dtype")) for op in graph.ops
        )
    )
    if not one_sided(graph):
        problem.consider(problem.best.with_ops(replace(op, training=True) for op in problem.best.ops))

    def edits(graph: Graph, item: tuple[int, str]) -> Iterator[Graph]:
        value = graph.values.get(item[0])
        if value is None:
            return
        if item[1] == "dtype":
            if "complex" not in value.dtype and value.dtype != "bool" and value.fill.kind != "data":
                yield graph.with_values(retyped(value, "float32" if is_inexact(value.dtype) else "int64"))
        else:
            yield graph.with_value(value.id, **{item[1]: _PLAIN[item[1]]})
            if item[1] == "layout":
                yield graph.with_value(value.id, layout=replace(value.layout, gapped=False))

    graph = problem.best
    items = [(value.id, aspect) for value in graph.inputs for aspect in (*_PLAIN, "dtype")]
    problem.sweep(items + [(value.id, "hooks") for value in graph.values.values() if value.hooks], edits)


_PLAIN = {
    "layout": CONTIGUOUS,
    "requires_grad": False,
    "leaf": True,
    "sparse": False,
    "device": "cpu",
    "hooks": (),
}
