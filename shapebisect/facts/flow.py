"""Walks through a graph: into its functions, and along writes, hooks and earlier backward passes."""

from dataclasses import dataclass

from shapebisect.model.argument import Ref
from shapebisect.model.editing import unwrapped
from shapebisect.model.graph import Graph, Op
from shapebisect.model.value import Value

METADATA_ONLY = ("requires_grad", "requires_grad_", "grad", "detach_", "retain_grad", "share_memory_")


def changed_by(graph: Graph, op: Op) -> list[Value]:
    """The tensors whose content an op changes in place."""
    if op.role == "step":
        return graph.reads(op)
    return [] if op.name in METADATA_ONLY else graph.tensors(op.writes)


def writers_after(graph: Graph, saver: Op, until: Op) -> list[Op]:
    """The ops that changed, before backward, a tensor that `saver` may have saved for it."""
    saved = {value.storage for value in (*graph.reads(saver), *graph.tensors(saver.outputs))}
    later = [op for op in graph.ops if saver.id < op.id < until.id and op.scope >= 0]
    return [op for op in later if any(value.storage in saved for value in changed_by(graph, op))]


def effects_on(graph: Graph, ids: set[int], until: Op) -> set[int]:
    """The writes and hooks on what these ops touch, from the first of them on, and the views between."""
    ops = [graph.by_id[it] for it in ids if graph.by_id[it].role != "build"]
    first = min(op.id for op in ops)
    touched = {value for op in ops for value in (*graph.reads(op), *graph.tensors(op.outputs))}
    storages, values = {it.storage for it in touched}, {it.id for it in touched}
    found = {
        op.id for op in graph.ops if op.name in ("register_hook", "retain_grad") and op.inputs[0] in values
    }
    written: set[int] = set()
    for op in graph.ops:
        changed = graph.reads(op) if op.role == "step" else graph.tensors(op.writes)
        if first < op.id < until.id and op.scope >= 0 and any(value.storage in storages for value in changed):
            found.add(op.id)
            written |= {value.storage for value in changed} & storages
    if written:
        for number in graph.ancestors(graph.by_id[it] for it in found | ids):
            op = graph.by_id[number]
            inherited = {it.storage for it in graph.tensors(op.inputs)} & {
                it.storage for it in graph.tensors(op.outputs)
            }
            if inherited & written and (not op.writes or op.id > first):
                found.add(number)
    return found


@dataclass(frozen=True)
class Crossing:
    """A tensor that was made before one backward pass and used after it."""

    backward: Op
    value: Value
    user: Op


def crossing(graph: Graph, fault: Op, raiser: Op) -> Crossing | None:
    after_fault, before_raiser = graph.descendants(fault), graph.ancestors([raiser])
    earlier = [op for op in graph.ops if op.role == "backward" and op.id in after_fault and op.id < raiser.id]
    if not earlier:
        return None
    freed = after_fault & graph.ancestors(earlier[:1])
    for op in graph.ops:
        if op.id > earlier[0].id and op.id in after_fault and op.id in before_raiser:
            for value in (graph.values[it] for it in op.inputs):
                if value.requires_grad and value.id in graph.makers and graph.makers[value.id].id in freed:
                    return Crossing(earlier[0], value, op)
    return None


def opened(graph: Graph, raiser: Op | None = None) -> Graph:
    """With the ops of checkpointed and compiled functions in place of their calls."""
    for op in [op for op in reversed(graph.ops) if op.role == "wrapped" and not _calls_the_same(op, raiser)]:
        holder = op if op.body else graph.build_of(op)
        if op.id in graph.by_id and holder and holder.body and holder.body.result is not None:
            graph = unwrapped(graph, graph.by_id[op.id]) or graph
    return graph


def _calls_the_same(op: Op, other: Op | None) -> bool:
    return other is not None and (op is other or (isinstance(op.callee, Ref) and op.callee == other.callee))


def callers_of(graph: Graph, op: Op) -> list[Op]:
    """The calls of the function that an op is inside, and of those around that."""
    holder = next((it for it in graph.ops if it.body and it.body.scope == op.scope), None)
    if holder is None:
        return []
    call = (
        graph.users[holder.outputs[0]][-1]
        if holder.role == "build" and holder.outputs[0] in graph.users
        else holder
    )
    return [call, *callers_of(graph, call)]


def bodies_of(graph: Graph, ids: set[int]) -> set[int]:
    scopes = {op.body.scope for it in ids if (op := graph.by_id[it]).body}
    inside = {op.id for op in graph.ops if op.scope in scopes}
    return inside | bodies_of(graph, inside) if inside else inside
