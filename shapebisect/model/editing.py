"""Edits to a graph, which reducing and explaining share."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

from shapebisect.model.argument import Arg, Call, Ref, Symbol, refs
from shapebisect.model.graph import MAIN_GUARD, WARNING_FILTER, Form, Graph, Op
from shapebisect.model.value import RANDN, Value, is_inexact

DEVICES = ("cuda", "mps", "xpu")


def with_input(graph: Graph, like: Value, **changes: Any) -> tuple[Graph, Ref]:
    number = graph.next_id
    fresh: dict[str, Any] = {
        "id": number,
        "storage": number,
        "owner": None,
        "dual": False,
        "path": "",
        "gradient": None,
    }
    return graph.with_values(replace(like, **(fresh | changes))), Ref(number)


def with_added(
    graph: Graph,
    form: Form,
    name: str,
    *args: Arg,
    before: int | None = None,
    like: Value | None = None,
    **rest: Any,
) -> tuple[Graph, Op]:
    """Add an op before another, or at the end. With `like` it has a result, which is like that value."""
    result = None
    if like is not None:
        graph, result = with_input(graph, like, name=rest.pop("called", ""), stack=(), was=None)
    named: dict[str, Any] = (
        {"callee": Symbol(name, rest.pop("module", "torch"))} if form == "call" else {"name": name}
    )
    op = Op(graph.next_id, form, args=args, result=result, **(named | rest))
    at = next((index for index, other in enumerate(graph.ops) if other.id == before), len(graph.ops))
    return graph.with_ops((*graph.ops[:at], op, *graph.ops[at:])), op


def passed_through(graph: Graph, value: int, user: Op, method: str, *args: Arg) -> Graph:
    """With `user` given `value.method(*args)` in place of the value."""
    where: dict[str, Any] = {"before": user.id, "regions": user.regions, "scope": user.scope}
    graph, added = with_added(graph, "method", method, Ref(value), *args, like=graph.values[value], **where)
    return graph.with_op(
        graph.by_id[user.id].transformed(lambda arg: added.result if arg == Ref(value) else arg)
    )


def unwrapped(graph: Graph, call: Op) -> Graph | None:
    """With a compiled or checkpointed function's ops in place of the call of it."""
    holder = call if call.body else graph.build_of(call)
    if call.role != "wrapped" or holder is None or holder.body is None:
        return None
    body = holder.body
    given = [arg for arg in call.args if isinstance(arg, Ref)]
    sources = dict(zip(refs(*body.params), refs(*given), strict=False))
    sources |= dict(zip(call.outputs, refs(body.result), strict=False))
    inside = [replace(op, scope=call.scope) for op in graph.ops if op.scope == body.scope]
    # Other calls of the same function lose it, so what they made becomes an input.
    gone = {
        holder.id,
        *(op.id for op in inside),
        *(op.id for it in holder.outputs for op in graph.users.get(it, ())),
    }
    if holder is call:
        gone = {holder.id, *(op.id for op in inside)}
    if graph.raiser in gone - {call.id, *(op.id for op in inside)}:
        return None
    ops: list[Op] = []
    for op in graph.ops:
        if op.id == call.id:
            ops += inside
        elif op.id not in gone:
            ops.append(op)
    last = inside[-1].id if inside else 0
    moved = {
        key: last if getattr(graph, key) == call.id else getattr(graph, key) for key in ("raiser", "fault")
    }
    opened = replace(graph, ops=tuple(ops), pinned=graph.pinned - {call.id, holder.id}, **moved)  # type: ignore[arg-type]
    return opened.rewired(sources)


def is_warning_filter(switch: Arg) -> bool:
    """It only makes a warning raise, so to pass without it shows nothing."""
    return isinstance(switch, Call) and switch.callee == WARNING_FILTER


def regions_of(graph: Graph) -> list[Arg]:
    found = [*graph.switches, *(region for op in graph.ops for region in op.regions)]
    return list(
        dict.fromkeys(region for region in found if region != MAIN_GUARD and not is_warning_filter(region))
    )


def without_region(graph: Graph, region: Arg) -> Graph:
    ops = (replace(op, regions=tuple(it for it in op.regions if it != region)) for op in graph.ops)
    return replace(graph, ops=tuple(ops), switches=tuple(it for it in graph.switches if it != region))


def on_cpu(graph: Graph, devices: Collection[str] = DEVICES) -> Graph:
    def moved(arg: Arg) -> Arg:
        return "cpu" if isinstance(arg, str) and arg.split(":")[0] in devices else arg

    ops = []
    for op in graph.ops:
        if op.form == "method" and op.name in devices:
            op = replace(op, name="cpu", args=op.args[:1], kwargs=())
        regions = (
            replace(it, args=tuple(map(moved, it.args))) if isinstance(it, Call) else it for it in op.regions
        )
        ops.append(replace(op.transformed(moved), regions=tuple(regions)))
    values = [
        replace(value, device="cpu") for value in graph.values.values() if moved(value.device) != value.device
    ]
    return graph.with_ops(ops).with_values(*values)


def retyped(value: Value, dtype: str) -> Value:
    """Data is bytes of one dtype, so it does not survive a change of it."""
    lost = value.fill.kind == "data" or (value.fill.kind != "full" and not is_inexact(dtype))
    fill = (RANDN if is_inexact(dtype) else replace(RANDN, kind="full")) if lost else value.fill
    return replace(value, dtype=dtype, fill=fill, requires_grad=value.requires_grad and is_inexact(dtype))


def without_keywords(graph: Graph, keywords: Sequence[tuple[int, str]]) -> Graph:
    def shortened(op: Op) -> Op:
        kwargs = tuple(pair for pair in op.kwargs if (op.id, pair[0]) not in keywords)
        return op if kwargs == op.kwargs else replace(op, kwargs=kwargs)

    graph = graph.with_ops(map(shortened, graph.ops))
    for op in graph.ops:
        build = graph.build_of(op)
        if op.writes and ((op.id, "inplace") in keywords or (build and (build.id, "inplace") in keywords)):
            graph = graph.with_op(replace(op, writes=()))
    return graph.pruned()
