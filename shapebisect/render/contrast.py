"""Unfolds a mismatch into its two sides.

A graph with a contrast holds one side, and a check of its result. Passes edit that side alone, so both sides
always run the same ops on the same inputs, and differ in the one setting.
"""

from dataclasses import replace

from shapebisect.model.argument import Arg, Body, Call, Ref, Symbol, refs, transform
from shapebisect.model.editing import passed_through, unwrapped, with_added
from shapebisect.model.graph import Contrast, Graph, Op
from shapebisect.model.value import is_inexact


def reference_side(graph: Graph, contrast: Contrast) -> Graph:
    ops = [op for op in graph.ops if op.role not in ("build", "check")]
    match contrast.kind:
        case "keyword" if contrast.subject in graph.by_id:
            op = graph.by_id[contrast.subject].with_keyword(contrast.name, contrast.other)
            return graph.with_op(
                replace(op, kwargs=tuple(it for it in op.kwargs if it != (contrast.name, None)))
            )
        case "regions":
            return graph.with_ops(
                replace(op, regions=contrast.regions) if op in ops else op for op in graph.ops
            )
        case "training":
            return graph.with_ops(
                replace(op, training=not op.training) if op in ops else op for op in graph.ops
            )
        case "compile":
            return next(filter(None, (unwrapped(graph, op) for op in ops)), graph)
        case "layout":
            for user in graph.users.get(contrast.subject, ()):
                graph = passed_through(graph, contrast.subject, user, "contiguous")
        case "dtype" | "device":
            graph = _converted(graph, ops, "double" if contrast.kind == "dtype" else "cpu")
    return graph


def _converted(graph: Graph, ops: list[Op], method: str) -> Graph:
    for value in [it for it in graph.inputs if method == "cpu" or is_inexact(it.dtype)]:
        graph, added = with_added(
            graph, "method", method, Ref(value.id), before=graph.ops[0].id, like=value, role="source"
        )
        graph = graph.rewired({value.id: added.outputs[0]}).with_op(added)
    for op in ops:
        if op.role == "layer" and isinstance(op.callee, Ref):
            like = replace(graph.values[op.callee.id], hooks=())
            graph, copied = with_added(
                graph, "call", "copy.deepcopy", op.callee, before=op.id, like=like, module="copy"
            )
            graph = graph.with_op(replace(graph.by_id[op.id], callee=copied.result, role=""))
            graph = passed_through(graph, copied.outputs[0], graph.by_id[op.id], method)
    return graph


def _not_random(op: Op) -> Op:
    if op.role == "layer":
        return replace(op, training=False)
    return (
        op.with_keyword("dropout_p", 0.0) if op.keyword("dropout_p") else op.with_keyword("training", False)
    )


def unfolded(graph: Graph, control: bool = False) -> Graph:
    """Both sides in one plain graph. The control has the reference on both sides, and must pass."""
    assert graph.contrast is not None
    reference = reference_side(graph, graph.contrast)
    if control and graph.contrast.kind == "repeat":
        reference = graph.with_ops(_not_random(op) if op.id == graph.fault else op for op in graph.ops)
    first = reference if control else graph
    check = first.by_id[graph.raiser]
    offset = max(first.next_id, reference.next_id)
    changed = {it.id for op in reference.ops for it in reference.tensors(op.writes) if op.form != "setattr"}
    changed |= {it.id for op in reference.ops if op.role == "step" for it in reference.reads(op)}
    layers = {
        op.id for op in reference.ops if op.role == "build" and op == first.by_id.get(op.id) and not op.body
    }
    layers -= {
        op.id for op in reference.ops if any(it in changed or it in reference.makers for it in op.inputs)
    }
    own = [op for op in reference.ops if op.id not in layers and op.id != graph.raiser]
    copied = [value for value in reference.inputs if value.id in changed]
    moved = {it for it, op in reference.makers.items() if op.id not in layers} | {
        value.id for value in copied
    }

    def move(arg: Arg) -> Arg:
        if isinstance(arg, Body):
            return Body(arg.scope + offset, tuple(transform(it, move) for it in arg.params), arg.result)
        return Ref(arg.id + offset) if isinstance(arg, Ref) and arg.id in moved else arg

    def second(op: Op) -> Op:
        writes = tuple(refs(*(move(Ref(it)) for it in op.writes)))
        scope = op.scope and op.scope + offset
        return replace(
            op.transformed(move),
            id=op.id + offset,
            result=transform(op.result, move),
            writes=writes,
            scope=scope,
        )

    values = [replace(reference.values[it], id=it + offset, storage=it + offset) for it in moved]
    copies = []
    for value in copied:
        source = Call(Symbol("torch.detach"), (Ref(value.id),)) if value.requires_grad else Ref(value.id)
        copies.append(
            Op(
                value.id + 2 * offset,
                "method",
                "clone",
                args=(source,),
                result=Ref(value.id + offset),
                was=(),
            )
        )
    actual, expected = check.args[0], transform(reference.by_id[graph.raiser].args[0], move)
    sides = [op for op in first.ops if op.id != graph.raiser] + [second(op) for op in own]
    sides.sort(key=lambda op: op.role != "source")  # inputs are converted before either side changes them
    if graph.contrast.kind in ("dtype", "device"):
        check = check.with_keyword(f"check_{graph.contrast.kind}", False)
    both = replace(first, ops=(*copies, *sides, replace(check, args=(actual, expected))), contrast=None)
    both = both.with_values(*(it for it in reference.values.values() if it.id not in first.values), *values)
    for name, side in (("actual", actual), ("expected", expected)):
        if isinstance(side, Ref):
            both = both.with_value(side.id, name=name, path="")
    return both
