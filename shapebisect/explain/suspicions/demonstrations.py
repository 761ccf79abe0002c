"""Builds the small graphs that assert a suspicion's fact."""

from collections.abc import Iterable
from dataclasses import replace

from shapebisect.explain.suspicions.run import Run
from shapebisect.facts.slices import sliced, with_backward
from shapebisect.model.argument import Ref, Seq
from shapebisect.model.editing import retyped, with_added, with_input
from shapebisect.model.graph import Graph, Op
from shapebisect.model.value import CONTIGUOUS, RANDN, Value, is_inexact


def alone(run: Run, ops: Iterable[Op], fault: Op) -> Graph:
    """Just these ops, on plain inputs of noise. None of them may be reduced away."""
    ids = {op.id for op in ops}
    piece = replace(sliced(run.graph, ids, fault), pinned=frozenset(ids), switches=())
    piece = piece.with_ops(replace(op, regions=()) for op in piece.ops)
    for value in piece.inputs:
        plain = replace(value, layout=CONTIGUOUS, requires_grad=False, leaf=True)
        if is_inexact(value.dtype):
            dtype = "float32" if "16" in value.dtype else value.dtype  # autocast is gone with the regions
            plain = replace(retyped(plain, dtype), fill=RANDN)
        piece = piece.with_values(plain)
    return piece


def asserting(graph: Graph, fact: str, *values: int, before: int | None = None) -> Graph:
    """`fact` is what a healthy program would make true, with `{0}` and so on for the values."""
    graph, assertion = with_added(graph, "assert", fact, *map(Ref, values), role="check", before=before)
    return replace(graph, raiser=assertion.id, pinned=graph.pinned | {graph.raiser})


def without(graph: Graph, op: Op) -> Graph:
    """With the op's users given its first operand."""
    graph = graph.rewired({op.outputs[0]: graph.tensors(op.inputs)[0].id})
    return graph.with_ops(other for other in graph.ops if other.id != op.id)


def holding(graph: Graph, optimizer: Op, *parameters: int) -> Graph:
    return graph.with_op(replace(optimizer, args=(Seq("list", tuple(map(Ref, parameters))),), was=()))


def one_weight_trained(run: Run, step: Op, calls: list[Op]) -> tuple[Graph, Value]:
    """An optimizer of one weight, a backward pass that gives it a gradient, and then these calls."""
    optimizer = run.graph.build_of(step)
    assert optimizer is not None
    graph = Graph((optimizer, *calls), run.graph.values, fault=step.id)
    graph = graph.with_ops(replace(op, regions=(), scope=0) for op in graph.ops)
    like = run.operands(optimizer)[0]
    plain = {"requires_grad": True, "leaf": True, "layout": CONTIGUOUS, "fill": RANDN}
    graph, weight = with_input(graph, like, name="weight", **plain)
    graph = with_backward(holding(graph, optimizer, weight.id), weight.id, before=calls[0].id)
    return graph, graph.values[weight.id]
