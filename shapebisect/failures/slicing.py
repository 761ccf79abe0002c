"""The slices of a trace that end in the op that failed, smallest first. Most kinds start from these."""

from collections.abc import Iterator
from dataclasses import replace

from shapebisect.facts.flow import bodies_of, callers_of, crossing, effects_on, opened, writers_after
from shapebisect.facts.slices import is_whole, sliced, with_backward
from shapebisect.model.argument import Body
from shapebisect.model.capture import Trace
from shapebisect.model.editing import with_input
from shapebisect.model.graph import Graph, Op
from shapebisect.model.value import Value

MOST_CALLS = 32
DEPTHS = (0, 1, 2, 4, 16, float("inf"))


def failing_slices(trace: Trace, message: str) -> Iterator[Graph]:
    graph, raiser = trace.graph, trace.raiser
    if raiser is None:
        return
    fault = trace.fault or raiser
    views = [graph]
    if fault.scope and raiser.role != "wrapped":
        views = [
            view for view in (opened(graph), graph) if fault.id in view.by_id and raiser.id in view.by_id
        ]
    for depth in DEPTHS:
        for view in views:
            if raiser.role == "backward" and fault is not raiser:
                yield from _backward_starts(view, view.by_id[fault.id], view.by_id[raiser.id], message, depth)
            else:
                yield from _forward_starts(view, view.by_id[fault.id], view.by_id[raiser.id], depth)


def _around(graph: Graph, core: list[Op], depth: float, until: Op) -> set[int]:
    ids = graph.ancestors(core, depth)
    # A function is reduced from its whole body: its result must still come from its parameters.
    ids |= bodies_of(graph, ids)
    ids |= effects_on(graph, ids, until)
    ids |= bodies_of(graph, ids)
    if depth == DEPTHS[-1]:
        first = min(it for it in ids if graph.by_id[it].role != "build")
        passes = [
            op
            for op in graph.ops
            if op.role in ("backward", "step", "zero_grad") and first < op.id < until.id
        ]
        ids |= graph.ancestors([*passes, *(graph.by_id[it] for it in ids)])
    return ids


def _forward_starts(graph: Graph, fault: Op, raiser: Op, depth: float) -> Iterator[Graph]:
    # Without the ops of its own line, a failing `assert` would shrink to `assert False`.
    line = [graph.by_id[it] for it in graph.ancestors([raiser], 6)] if raiser.form == "assert" else []
    pinned = [op for op in line if op.place == raiser.place]
    # A check of gradients is about the Functions that it runs.
    pinned += [
        op for op in graph.ops if op.role == "function" and fault.body and op.scope == fault.body.scope
    ]
    core = [fault, raiser, *pinned]
    callers = callers_of(graph, fault) if fault is raiser else []
    options = [core, *([*core, call] for call in callers), *([core + callers] if len(callers) > 1 else [])]
    if raiser.role == "wrapped" and not depth:
        # A failure of a recompile needs the calls that compiled before.
        calls = [op for op in graph.ops if op.callee == raiser.callee and op.id < raiser.id]
        options += [core + calls[-1:], core + calls[:MOST_CALLS]] if calls else []
    for ops in options:
        ids = _around(graph, ops, depth, raiser)
        if not depth:  # of the functions around the fault, only those that were asked for
            ids -= graph.ancestors((call for call in callers if call not in ops), depth=0) - graph.ancestors(
                ops, depth=0
            )
        piece = _returning(sliced(graph, ids, fault, raiser))
        yield replace(
            piece,
            pinned=frozenset(
                op.id for op in (*pinned, *(it for it in ops[len(core) :] if it.callee != raiser.callee))
            ),
        )


def _returning(graph: Graph) -> Graph:
    """A function that never returned gives back its failing op's result, so that a variant can pass."""
    fault = graph.by_id.get(graph.fault)
    holder = next((op for op in graph.ops if fault and op.body and op.body.scope == fault.scope), None)
    if (
        fault is None
        or fault.outputs
        or holder is None
        or holder.body is None
        or holder.body.result is not None
    ):
        return graph
    graph, result = with_input(
        graph, next(iter(graph.tensors(fault.inputs)), Value(0, (), "float32")), name=""
    )
    holder = holder.transformed(lambda arg: replace(arg, result=result) if isinstance(arg, Body) else arg)
    return graph.with_op(replace(fault, result=result)).with_op(holder)


def _root(graph: Graph, op: Op, raiser: Op) -> int | None:
    """The output of an op through which the failing backward reached it."""
    if op.name == "register_hook":
        return op.inputs[0]
    before = graph.ancestors([raiser])
    outputs = [it for it in op.outputs if graph.values[it].requires_grad or graph.values[it].dual]
    reached = [it for it in outputs if any(user.id in before for user in graph.users.get(it, ()))]
    return next(iter(reached + outputs), None)


def _backward_starts(graph: Graph, fault: Op, raiser: Op, message: str, depth: float) -> Iterator[Graph]:
    callers = callers_of(graph, fault)
    outer = callers[-1] if callers else fault
    root = _root(graph, outer, raiser)
    writers = writers_after(graph, fault, raiser) if "inplace" in message else []
    pinned = frozenset(op.id for op in (*writers[:1], *callers))
    if fault.name == "register_hook":  # the op in it that raised makes nothing that the hook returns
        pinned |= {it for it in sorted(bodies_of(graph, {fault.id}))[-1:] if not graph.by_id[it].outputs}
    crossed = crossing(graph, outer, raiser) if "second time" in message else None
    if root is not None and depth != DEPTHS[-1] and "second time" not in message:
        ids = _around(graph, [fault, *callers], depth, raiser)
        piece = replace(sliced(graph, ids, fault), pinned=pinned)
        if is_whole(piece):
            latest = [op.outputs[0] for op in piece.ops if op.renames and op.writes == (root,) and op.outputs]
            yield with_backward(piece, latest[0] if latest else root)
    elif crossed is not None and crossed.user is not raiser and not depth:
        path = graph.between(outer, graph.makers[crossed.value.id])
        piece = replace(sliced(graph, {*path, crossed.user.id}, fault), pinned=pinned | {crossed.user.id})
        first, second = _root(graph, outer, crossed.backward), _root(graph, crossed.user, raiser)
        if first is not None and second is not None and is_whole(piece):
            piece = with_backward(piece, first, before=crossed.user.id)
            yield with_backward(replace(piece, pinned=piece.pinned | {piece.raiser}), second)
    if depth not in (1, 4):
        passes = [op for op in graph.ops if op.role == "backward" and op.id in graph.descendants(outer)]
        path = {it for last in (*passes, raiser) for it in graph.between(outer, last)} | {fault.id, raiser.id}
        ids = _around(graph, [*callers, *(graph.by_id[it] for it in path)], depth, raiser)
        yield replace(sliced(graph, ids, fault, raiser), pinned=pinned)
