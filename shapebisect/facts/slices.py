"""Cuts a piece out of a trace, and adds what it needs to run alone."""

from dataclasses import replace

from shapebisect.model.argument import Arg, Opaque, Ref, Seq, Symbol, refs
from shapebisect.model.editing import with_added, with_input
from shapebisect.model.graph import MAIN_GUARD, Graph, Op
from shapebisect.model.value import CONTIGUOUS, ONES, RANDN, Value

FORWARD_AD = "torch.autograd.forward_ad"


def can_spell(op: Op) -> bool:
    return op.role != "source" and not any(isinstance(node, Opaque) for node in op.nodes)


def sliced(graph: Graph, ids: set[int], fault: Op, raiser: Op | None = None) -> Graph:
    """These ops, with the objects that they need. Until a raiser is added, the fault stands for it."""
    ids = graph.ancestors((graph.by_id[it] for it in ids), depth=0)
    spellable = {it for it in ids if can_spell(graph.by_id[it]) and graph.by_id[it].scope >= 0}
    for op in (graph.by_id[it] for it in sorted(spellable)):
        if any(
            graph.values[it].shape is None and getattr(graph.makers.get(it), "id", 0) not in spellable
            for it in op.inputs
        ):
            spellable.discard(op.id)
    piece = replace(graph.only(spellable), fault=fault.id, raiser=(raiser or fault).id)
    piece = _with_duals(_with_own_parameters(piece))
    loads = [
        op for op in piece.ops if any(isinstance(it, Symbol) and "DataLoader" in it.text for it in op.nodes)
    ]
    # Where workers are spawned, they import the script again.
    return piece.with_ops(replace(op, regions=(MAIN_GUARD,)) if op in loads else op for op in piece.ops)


def _with_own_parameters(graph: Graph) -> Graph:
    """Each optimizer holds only the parameters that the piece uses, and they have gradients to step with."""
    others = [op for op in graph.ops if op.role not in ("build", "step", "zero_grad")]
    used = {value.storage for op in others for value in graph.reads(op)}
    for step in [op for op in graph.ops if op.role == "step"]:
        build = graph.build_of(step)
        if build is None:
            continue
        held = graph.tensors(refs(build.args[0]))
        parameters = [it for it in held if it.storage in used] or [it for it in held if it.gradient] or held
        graph = graph.with_op(replace(build, args=(Seq("list", tuple(Ref(it.id) for it in parameters)),)))
        if not any(op.role == "backward" and op.id < step.id for op in graph.ops):
            for parameter in parameters:
                graph = with_gradient_set(graph, parameter, step)
    return graph


def with_gradient_set(graph: Graph, parameter: Value, step: Op) -> Graph:
    like = graph.values.get(parameter.gradient or 0) or replace(parameter, fill=RANDN, range=None)
    graph, gradient = with_input(graph, like, name="grad", requires_grad=False, stack=())
    return with_added(
        graph, "setattr", "grad", Ref(parameter.id), gradient, before=step.id, writes=(parameter.id,)
    )[0]


def _with_duals(graph: Graph) -> Graph:
    for value in [it for it in graph.inputs if it.dual]:
        first = graph.users[value.id][0]
        graph, primal = with_input(graph, value, name="primal")
        graph, tangent = with_input(graph, value, name="tangent", requires_grad=False, fill=ONES, stack=())
        where = {"before": first.id, "regions": first.regions, "was": ()}
        graph, made = with_added(graph, "call", f"{FORWARD_AD}.make_dual", primal, tangent, **where)  # type: ignore[arg-type]
        graph = graph.with_op(replace(made, result=Ref(value.id)))
    return graph


def with_backward(graph: Graph, root: int, before: int | None = None, gradient: Arg = None) -> Graph:
    """With a backward pass from a value, which is now what must raise."""
    value = graph.values[root]
    source: Arg = Ref(root)
    scalar = replace(value, shape=(), layout=CONTIGUOUS, fill=ONES)
    if value.shape is None:  # a packed sequence
        graph, data = with_added(
            graph, "attribute", "data", source, before=before, like=replace(scalar, dtype="float32")
        )
        source = data.result
    if value.dual:
        where = {"before": before, "like": value, "regions": graph.makers[root].regions}
        graph, both = with_added(graph, "call", f"{FORWARD_AD}.unpack_dual", source, **where)  # type: ignore[arg-type]
        graph, tangent = with_added(graph, "attribute", "tangent", both.result, called="change", **where)  # type: ignore[arg-type]
        graph, source = replace(graph, pinned=graph.pinned | {both.id, tangent.id}), tangent.result
    if gradient is None:
        if "complex" in value.dtype:
            graph, op = with_added(graph, "method", "abs", source, before=before, like=value)
            source = op.result
        if value.shape != ():
            graph, op = with_added(graph, "method", "sum", source, before=before, like=scalar)
            source = op.result
    args = (source,) if gradient is None else (source, gradient)
    graph, backward = with_added(graph, "method", "backward", *args, before=before, role="backward")
    return replace(graph, raiser=backward.id)


def is_whole(graph: Graph) -> bool:
    """Whether the piece still has its fault and its raiser, and can be written down."""
    return graph.kept <= graph.by_id.keys() and all(value.shape is not None for value in graph.inputs)
