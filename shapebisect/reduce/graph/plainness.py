"""Passes that make a repro ordinary wherever the failure survives it."""

from collections.abc import Iterator
from dataclasses import replace

from shapebisect.model.argument import Arg, Call
from shapebisect.model.graph import MAIN_GUARD, Graph
from shapebisect.model.value import CONTIGUOUS, RANDN, Value, is_inexact
from shapebisect.reduce.graph.sides import one_sided
from shapebisect.reduce.problem import Problem

DEVICES = ("cuda", "mps", "xpu")


def regions_of(graph: Graph) -> list[Arg]:
    found = [*graph.switches, *(region for op in graph.ops for region in op.regions)]
    return list(dict.fromkeys(region for region in found if region != MAIN_GUARD))


def without_region(graph: Graph, region: Arg) -> Graph:
    ops = (replace(op, regions=tuple(it for it in op.regions if it != region)) for op in graph.ops)
    return replace(graph, ops=tuple(ops), switches=tuple(it for it in graph.switches if it != region))


def drop_regions(problem: Problem[Graph]) -> None:
    problem.sweep(regions_of(problem.best), lambda graph, region: [without_region(graph, region)])


def on_cpu(graph: Graph) -> Graph:
    def moved(arg: Arg) -> Arg:
        return "cpu" if isinstance(arg, str) and arg.split(":")[0] in DEVICES else arg

    ops = []
    for op in graph.ops:
        op = replace(op, name="cpu") if op.form == "method" and op.name in DEVICES else op
        regions = (
            replace(it, args=tuple(map(moved, it.args))) if isinstance(it, Call) else it for it in op.regions
        )
        ops.append(replace(op.transformed(moved), regions=tuple(regions)))
    values = [replace(value, device="cpu") for value in graph.values.values() if value.device in DEVICES]
    return graph.with_ops(ops).with_values(*values)


def retyped(value: Value, dtype: str) -> Value:
    """Data is bytes of one dtype, so it does not survive a change of it."""
    lost = value.fill.kind == "data" or (value.fill.kind != "full" and not is_inexact(dtype))
    fill = (RANDN if is_inexact(dtype) else replace(RANDN, kind="full")) if lost else value.fill
    return replace(value, dtype=dtype, fill=fill, requires_grad=value.requires_grad and is_inexact(dtype))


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
