"""Follows a size back through the ops that made it."""

from functools import partial
from typing import NamedTuple

from shapebisect.explain.upstream import FURTHEST, SWAP_AXES, entry_of, feeding
from shapebisect.model.argument import Seq
from shapebisect.model.failure import Place
from shapebisect.model.graph import Graph, Op
from shapebisect.model.value import Batch, Value


class Clue(NamedTuple):
    rank: int
    place: Place | None
    why: str


class Resize(NamedTuple):
    """An op at which an axis took a new size."""

    op: Op
    source: Value
    before: int
    after: int


def size_history(graph: Graph, value: Value, axis: int) -> tuple[list[Resize], Value]:
    """The ops that changed an axis, latest first, and the value in which its first size entered."""
    changes = []
    for _ in range(FURTHEST):
        maker, shape = graph.makers.get(value.id), value.shape or ()
        sources = graph.tensors(maker.inputs) if maker else []
        if maker is None or not sources or value.id not in maker.outputs:
            break
        same = _same_size(graph, maker, sources, shape, axis)
        if same is not None:
            value, axis = same
            continue
        joins = graph.short_title(maker) in ("cat", "concat", "concatenate")
        source = max(sources, key=lambda it: it.numel) if joins else sources[0]
        before = source.shape or ()
        if len(before) != len(shape) or not _keeps_axes(graph, maker):
            if maker.by_library and source.numel == value.numel:  # the user knows it by its earlier shape
                value = entry_of(graph, source, partial(_has_shape, source))
            break
        changes.append(Resize(maker, source, before[axis], shape[axis]))
        build = graph.build_of(maker)
        if shape[axis] in (*maker.nodes, *(build.nodes if build else ())):  # the op was told this size
            break
        value = source
    return changes, value


def _has_shape(like: Value, value: Value) -> bool:
    return value.shape == like.shape


def _keeps_axes(graph: Graph, op: Op) -> bool:
    """Whether each axis of its result stands for the same axis of its first operand."""
    if op.form == "getitem":
        index = op.args[1]
        parts = index.items if isinstance(index, Seq) and index.kind == "tuple" else (index,)
        return not any(part is None or isinstance(part, int) for part in parts)
    return graph.short_title(op) not in (*SWAP_AXES, "view", "reshape", "einsum", "matmul", "@", "bmm", "mm")


def _same_size(
    graph: Graph, op: Op, sources: list[Value], shape: tuple[int, ...], axis: int
) -> tuple[Value, int] | None:
    for source in sources:
        before = source.shape or ()
        aligned = [axis - len(shape) + len(before), axis]
        moves = len(before) != len(shape) or graph.short_title(op) in SWAP_AXES
        for candidate in (*aligned, *(range(len(before)) if moves else ())):
            if 0 <= candidate < len(before) and before[candidate] == shape[axis]:
                return source, candidate
    return None


def batch_of(graph: Graph, op: Op) -> Batch | None:
    return next((value.batch for value in feeding(graph, op) if value.batch), None)
