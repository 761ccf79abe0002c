"""Every number in a graph that may be a size, and the graph with some of them changed."""

import itertools
import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Literal, NamedTuple

from shapebisect.model.argument import Arg, Seq, walk
from shapebisect.model.graph import Graph, Op
from shapebisect.model.value import Fill, Value, pack_integers

TINY = 4
_AXIS_KEYWORD = re.compile(r"(\w+_)?(dims?|axis|axes)\d?")
_TAKES_SIZES = re.compile(
    r"view|reshape|expand|repeat|tile|zeros|ones|empty|full|rand|arange|eye|split|chunk|pool|conv|norm|pad|"
    r"interpolate|one_hot|topk|fold|shuffle|narrow|indexing|index assignment|unflatten|DataLoader"
)


class Slot(NamedTuple):
    kind: Literal["axis", "argument", "length", "fill"]
    owner: int
    """A value for an axis or a fill; else an op."""
    at: int = 0
    """The axis, or the place among the op's nodes."""


def axis_nodes(graph: Graph, op: Op) -> set[int]:
    """The places among an op's nodes of the integers that name a dimension, and not a size."""
    if op.role == "build":
        by_position = False
    else:
        by_position = op.form != "operator" and not _TAKES_SIZES.search(graph.short_title(op))
    rank = max((len(value.shape or ()) for value in graph.tensors(op.inputs)), default=0)
    keys = [""] * (1 + len(op.args)) + [key for key, _ in op.kwargs]
    found, place = set(), itertools.count()
    for key, operand in zip(keys, op.operands, strict=True):
        is_axis = bool(_AXIS_KEYWORD.fullmatch(key)) and not key.startswith("embed") if key else by_position
        for node, at in zip(walk(operand), place, strict=False):
            if (
                is_axis
                and type(node) is int
                and (abs(node) <= rank or (op.role == "build" and abs(node) < 5))
            ):
                found.add(at)
    return found


def slots(graph: Graph) -> dict[Slot, int]:
    found: dict[Slot, int] = {}
    for value in graph.inputs:
        found |= {Slot("axis", value.id, axis): size for axis, size in enumerate(value.shape or ())}
        if value.fill.kind == "full" and type(value.fill.number) is int and abs(value.fill.number) > 1:
            found[Slot("fill", value.id)] = abs(value.fill.number)
    for op in graph.ops:
        axes = axis_nodes(graph, op)
        for at, node in enumerate(op.nodes):
            if type(node) is int and at not in axes and node not in (0, -1) and op.role != "check":
                found[Slot("argument", op.id, at)] = abs(node)
            elif isinstance(node, Seq) and node.kind == "list" and len(node.items) > 5:
                found[Slot("length", op.id, at)] = len(node.items)
    return found


def sizes(graph: Graph) -> list[int]:
    """The distinct sizes that could be smaller, largest first."""
    return sorted({size for size in slots(graph).values() if size > 1}, reverse=True)


def mapped(graph: Graph, mapping: Mapping[int, int], from_end: bool = False) -> Graph:
    """With every size changed alike wherever it stands, and indices kept within the sizes that held them."""
    changes = {slot: mapping[size] for slot, size in slots(graph).items() if size in mapping}
    graph = resized(graph, changes, from_end)
    inputs = {value.id for value in graph.inputs}
    changed = []
    for value in graph.values.values():
        if value.id not in inputs and value.shape and not mapping.keys().isdisjoint(value.shape):
            value = value.resized(tuple(mapping.get(size, size) for size in value.shape))
        changed.append(_with_indices_mapped(value, mapping))
    return graph.with_values(*changed)


def _with_indices_mapped(value: Value, mapping: Mapping[int, int]) -> Value:
    if value.fill.kind != "data" or "int" not in value.dtype or value.numel > 1 << 16:
        return value

    def follow(number: int) -> int:
        bound = min((size for size in mapping if size >= number), default=None)
        return number if bound is None or number < 0 else min(number, mapping[bound] - (bound > number))

    numbers = [follow(number) for number in value.numbers() if isinstance(number, int)]
    return replace(value, fill=Fill("data", data=pack_integers(numbers, value.dtype)))


def resized(graph: Graph, changes: Mapping[Slot, int], from_end: bool = False) -> Graph:
    values = []
    for value in graph.inputs:
        shape = tuple(
            changes.get(Slot("axis", value.id, axis), size) for axis, size in enumerate(value.shape or ())
        )
        value = value.resized(shape, from_end)
        if Slot("fill", value.id) in changes and isinstance(value.fill.number, int):
            number = changes[Slot("fill", value.id)]
            value = replace(value, fill=Fill(number=number if value.fill.number > 0 else -number))
        values.append(value)
    touched = {slot.owner for slot in changes if slot.kind in ("argument", "length")}
    ops = (_with_numbers(op, changes) if op.id in touched else op for op in graph.ops)
    graph = graph.with_values(*values).with_ops(ops)
    return graph.pruned() if any(slot.kind == "length" for slot in changes) else graph


def _with_numbers(op: Op, changes: Mapping[Slot, int]) -> Op:
    place = itertools.count()

    def change(node: Arg) -> Arg:
        at = next(place)
        if type(node) is int and Slot("argument", op.id, at) in changes:
            return changes[Slot("argument", op.id, at)] * (1 if node > 0 else -1)
        if isinstance(node, Seq) and Slot("length", op.id, at) in changes:
            return Seq(node.kind, node.items[: changes[Slot("length", op.id, at)]])
        return node

    return op.transformed(change)


def without_axis(value: Value, axis: int) -> Value:
    shape = value.shape or ()
    return replace(value, shape=shape[:axis] + shape[axis + 1 :], layout=value.layout.without_axis(axis))
