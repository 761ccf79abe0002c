"""The slices of a trace that may fail as the script did, smallest first."""

from collections.abc import Iterator
from dataclasses import replace

from shapebisect.facts.flow import bodies_of, callers_of, crossing, effects_on, opened, writers_after
from shapebisect.model.argument import Body, Ref, Symbol
from shapebisect.model.capture import Capture, Trace
from shapebisect.model.editing import on_cpu, with_added, with_input
from shapebisect.model.graph import Graph, Op
from shapebisect.model.value import Value
from shapebisect.reduce.graph.definitions import lifted
from shapebisect.reduce.graph.mismatch_starts import mismatch_starts
from shapebisect.reduce.graph.slices import can_spell, is_whole, sliced, with_backward

MOST_CALLS = 32
DEPTHS = (0, 1, 2, 4, 16, float("inf"))


def starts(capture: Capture) -> Iterator[Graph]:
    trace, kind = capture.trace, capture.failure.kind
    if trace is None:
        return
    if kind == "nan":
        pieces = _nan_starts(trace, capture.failure.phase)
    elif kind == "mismatch" and capture.failure.error != "GradcheckError":
        pieces = mismatch_starts(trace, capture.failure.phase)
    else:
        pieces = _failure_starts(trace, capture.failure.message)
    for piece in pieces:
        if not is_whole(piece):
            continue
        piece = lifted(
            piece.pruned() if trace.in_backward else _with_idle_hooks(piece.pruned()), capture.sources
        )
        if all(map(can_spell, piece.ops)):
            # A repro on the CPU runs for everyone.
            yield from (
                [piece] if piece.contrast and piece.contrast.kind == "device" else [on_cpu(piece), piece]
            )


def _with_idle_hooks(graph: Graph) -> Graph:
    """A layer's backward hook wraps its output, whatever the hook itself does."""
    idle = (Symbol("lambda *_: None", ""),)
    return graph.with_values(*(replace(value, hooks=idle) for value in graph.values.values() if value.hooks))


def _failure_starts(trace: Trace, message: str) -> Iterator[Graph]:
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


def _nan_starts(trace: Trace, phase: str) -> Iterator[Graph]:
    if trace.fault is None:
        return
    graph = opened(trace.graph)
    fault = graph.by_id[trace.fault.id]
    origin = graph.by_id.get(trace.origin.id) if trace.origin else None
    if fault.role == "step":
        for parameter in graph.reads(fault)[:8]:
            build = graph.build_of(fault)
            assert build is not None
            alone = graph.with_op(replace(build, args=(Ref(parameter.id),)))
            yield _asserting_no_nan(sliced(alone, {fault.id}, fault), parameter.id)
        return
    # From the op that made the infinity, if there was one, to the op that made a NaN of it.
    ends = [(fault, fault)]
    if origin is not None and origin is not fault:
        ends.insert(0, (fault, origin) if phase == "backward" else (origin, fault))
    for first, last in ends:
        path = graph.between(first, last)
        piece = replace(sliced(graph, path | {fault.id}, fault), pinned=frozenset({first.id, last.id}))
        if not path or len(path) > 40 or not is_whole(piece):
            continue
        if phase != "backward":
            yield from (_asserting_no_nan(piece, value.id) for value in graph.tensors(fault.outputs)[:2])
        elif last.gradient is not None and last.outputs:
            output, gradient = last.gradient
            piece = piece.with_value(gradient, name="grad")
            piece = with_backward(
                piece, last.outputs[min(output, len(last.outputs) - 1)], gradient=Ref(gradient)
            )
            for value in (it for it in piece.inputs if it.requires_grad and it.id in fault.inputs):
                read, op = with_added(piece, "attribute", "grad", Ref(value.id), like=value)
                yield _asserting_no_nan(
                    replace(read, pinned=read.pinned | {piece.raiser, op.id}), op.outputs[0]
                )


def _asserting_no_nan(graph: Graph, value: int) -> Graph:
    flags = replace(graph.values[value], dtype="bool", requires_grad=False)
    graph, isnan = with_added(graph, "method", "isnan", Ref(value), like=flags)
    graph, found = with_added(graph, "method", "any", isnan.result, like=replace(flags, shape=()))
    graph, check = with_added(graph, "assert", "not", found.result, role="check")
    return replace(graph, raiser=check.id, pinned=graph.pinned | {isnan.id, found.id})
