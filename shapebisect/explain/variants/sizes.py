"""Variants of a repro with other sizes or ranks."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from shapebisect.explain.case import Case
from shapebisect.explain.variants.change import Change
from shapebisect.facts.sizes import TINY, Slot, mapped, resized, sizes, slots, without_axis
from shapebisect.model.argument import Call
from shapebisect.model.graph import Graph, Op
from shapebisect.model.value import CONTIGUOUS
from shapebisect.render.expressions import spell
from shapebisect.render.script import render


def _described(graph: Graph, changes: Mapping[Slot, int], remark: str = "") -> Change:
    changed, names = resized(graph, changes), render(graph).names
    parts = []
    for kind, owner in dict.fromkeys((slot.kind, slot.owner) for slot in changes):
        if kind == "axis":
            parts.append(f"`{names[owner]}` has shape {changed.values[owner].shape}")
        elif kind == "fill":
            parts.append(f"`{names[owner]}` holds {changed.values[owner].fill.number}")
        elif owner in changed.by_id:
            parts.append(_new_arguments(graph.by_id[owner], changed.by_id[owner], graph))
    return Change(changed, "when " + " and ".join(parts[:3]) + remark, "size", next(iter(changes)).owner)


def _new_arguments(old: Op, new: Op, graph: Graph) -> str:
    keywords = [pair for node in new.nodes if isinstance(node, Call) for pair in node.kwargs] + list(
        new.kwargs
    )
    before = [pair for node in old.nodes if isinstance(node, Call) for pair in node.kwargs] + list(old.kwargs)
    for key, value in (pair for pair in keywords if pair not in before):
        return f"`{key}` is {spell(value)}"
    given = ", ".join(spell(arg, render(graph).names) for arg in new.args[new.form != "call" :])
    title = graph.short_title(new)
    return f"the layer is `{title}({given})`" if new.role == "build" else f"`{title}` is given `{given}`"


def equal_sizes(case: Case, graph: Graph) -> Iterator[Change]:
    found = slots(graph)
    distinct = sorted(set(found.values()) - {0}, reverse=True)
    built = {op.id for op in graph.ops if op.role == "build"}
    # An argument first: a layer's size is likelier to be the mistake than the data's.
    for slot in sorted(found, key=lambda slot: (slot.owner not in built, slot.kind != "axis", -found[slot])):
        for size in distinct[:3]:
            if size != found[slot] and size <= 64 and found[slot]:
                yield _described(graph, {slot: size}, _agreement(graph, found, slot, size))


def _agreement(graph: Graph, found: Mapping[Slot, int], slot: Slot, size: int) -> str:
    """The repro's sizes mean nothing to the user. That one axis is as long as another does."""
    others = [it for it in found if it.kind == "axis" and it != slot and found[it] == size]
    others = [it for it in others if it.owner != slot.owner] or others
    if slot.kind != "axis" or len(others) != 1:
        return ""
    other = others[0]
    if other.owner == slot.owner:
        return f", so that its axes {min(slot.at, other.at)} and {max(slot.at, other.at)} are equal"
    return (
        f", so that its axis {slot.at} is as long as axis {other.at} of `{render(graph).names[other.owner]}`"
    )


def other_sizes(case: Case, graph: Graph) -> Iterator[Change]:
    found = slots(graph)
    for size in sorted(size for size in set(found.values()) if size <= TINY):
        group = [slot for slot in found if found[slot] == size]
        axes = [slot for slot in group if slot.kind == "axis"]
        parts = [*([slot] for slot in group[:8]), [slot for slot in axes if not slot.at], group]
        for part in filter(None, parts):
            yield _described(graph, dict.fromkeys(part, size + 1))
    for size in sizes(graph):
        yield _described(graph, {slot: size - 1 for slot in found if found[slot] == size})


def thresholds(graph: Graph) -> Iterator[tuple[Change, str]]:
    """For each size that would not become tiny: the repro with one less, and what that shows if it passes."""
    found, names = slots(graph), render(graph).names
    for size in (size for size in sizes(graph) if size > TINY):
        group = [slot for slot in found if found[slot] == size]
        change = replace(
            _described(graph, dict.fromkeys(group, size - 1)), graph=mapped(graph, {size: size - 1})
        )
        axis = next((slot for slot in group if slot.kind == "axis"), None)
        if axis is not None and graph.values[axis.owner].shape == (size,):
            yield change, f"Fails from {size:,} elements in `{names[axis.owner]}`; {size - 1:,} pass."
        else:
            where = f" on axis {axis.at} of `{names[axis.owner]}`" if axis else ""
            yield change, f"Fails from size {size:,}{where}; {size - 1:,} passes."


def other_ranks(case: Case, graph: Graph) -> Iterator[Change]:
    names = render(graph).names
    inputs = [value for value in graph.inputs if value.layout == CONTIGUOUS]
    lower = [without_axis(it, it.shape.index(1)) for it in inputs if it.shape and 1 in it.shape]
    higher = [
        replace(it, shape=shape)
        for it in inputs
        for shape in ((1, *(it.shape or ())), (*(it.shape or ()), 1))
    ]
    twice = [replace(it, shape=(1, 1, *(it.shape or ()))) for it in inputs]
    flat = [replace(it, shape=(it.numel,)) for it in inputs if len(it.shape or ()) > 2]
    for group in (*([it] for it in (*lower, *higher)), lower, higher[::2], *([it] for it in (*twice, *flat))):
        if group:
            condition = " and ".join(f"`{names[it.id]}` has shape {it.shape}" for it in group[:3])
            yield Change(graph.with_values(*group), f"when {condition}", "rank", group[0].id)
