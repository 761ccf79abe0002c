"""Follows a size, a property or a row of a tensor back through the ops that made it."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

from shapebisect.model.argument import Seq
from shapebisect.model.graph import Graph, Op
from shapebisect.model.value import Batch, Value

FURTHEST = 400
_REORDER_ROWS = (
    "indexing",
    "sort",
    "gather",
    "index_select",
    "flip",
    "roll",
    "unique",
    "masked_select",
    "cat",
)
_SWAP_AXES = ("t", "T", "mT", "transpose", "permute", "movedim")


class Resize(NamedTuple):
    """An op at which an axis took a new size."""

    op: Op
    source: Value
    before: int
    after: int


def entry_of(graph: Graph, value: Value, has: Callable[[Value], bool]) -> Value:
    """The earliest value from which this one has a property without a break."""
    for _ in range(FURTHEST):
        maker = graph.makers.get(value.id)
        earlier = [it for it in graph.tensors(maker.inputs) if has(it)] if maker and not value.batch else []
        if not earlier:
            break
        value = earlier[0]
    return value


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
    return graph.short_title(op) not in (*_SWAP_AXES, "view", "reshape", "einsum", "matmul", "@", "bmm", "mm")


def _same_size(
    graph: Graph, op: Op, sources: list[Value], shape: tuple[int, ...], axis: int
) -> tuple[Value, int] | None:
    for source in sources:
        before = source.shape or ()
        aligned = [axis - len(shape) + len(before), axis]
        moves = len(before) != len(shape) or graph.short_title(op) in _SWAP_AXES
        for candidate in (*aligned, *(range(len(before)) if moves else ())):
            if 0 <= candidate < len(before) and before[candidate] == shape[axis]:
                return source, candidate
    return None


def feeding(graph: Graph, op: Op) -> Iterator[Value]:
    """The tensors that go into an op, nearest first."""
    seen, todo = set(op.inputs), list(op.inputs)
    for number in todo:
        yield graph.values[number]
        for earlier in graph.makers[number].inputs if number in graph.makers else ():
            if earlier not in seen:
                seen.add(earlier)
                todo.append(earlier)


def batch_of(graph: Graph, op: Op) -> Batch | None:
    return next((value.batch for value in feeding(graph, op) if value.batch), None)


def item_of(graph: Graph, value: Value, position: int) -> tuple[Batch, int] | None:
    """The dataset item that an element came from, if every op since the loader kept the rows in order."""
    share = position / max(value.numel, 1)
    for _ in range(FURTHEST):
        if value.batch is not None:
            indices = value.batch.indices
            whole = bool(indices) and (value.shape or ())[:1] == (len(indices),)
            return (value.batch, indices[int(share * len(indices) + 1e-9)]) if whole else None
        maker = graph.makers.get(value.id)
        sources = graph.tensors(maker.inputs) if maker else []
        if maker is None or not sources:
            return None
        title, same_rows = graph.short_title(maker), (sources[0].shape or ())[:1] == (value.shape or ())[:1]
        slices = title == "indexing" and len(sources) == 1 and same_rows
        if (title in _REORDER_ROWS and not slices) or title in _SWAP_AXES:
            return None
        if not same_rows and sources[0].numel != value.numel:
            return None
        value = sources[0]
    return None
