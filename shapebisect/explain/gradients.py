"""Rules for failures of autograd: what was saved, changed, freed or returned."""

import re
from collections.abc import Iterator
from difflib import SequenceMatcher

from shapebisect.explain.case import Case, Clue, place_of
from shapebisect.explain.provenance import feeding
from shapebisect.explain.text import place_in
from shapebisect.facts import definitions, flow
from shapebisect.model.argument import Definition, Ref, refs
from shapebisect.model.capture import RECOMPUTING
from shapebisect.model.graph import Graph, Op

SHARED_LETTERS = 5


def wrong_gradient(case: Case) -> Iterator[Clue]:
    fault, graph = case.fault, case.trace.graph
    if fault is None:
        return
    checked = [
        op for op in graph.ops if op.role == "function" and fault.body and op.scope == fault.body.scope
    ]
    for op in checked or [fault]:
        function = next((node for node in op.nodes if isinstance(node, Definition)), None)
        if op.role != "function" or function is None or not (case.in_backward or checked):
            continue
        index = definitions.wrong_gradient(case.failure)
        at = definitions.argument_index(op, index or 0)
        checked_input = re.search(r"with respect to input (\d+)", case.message)
        if checked_input and fault.body:
            params = [
                it for it in fault.body.params if isinstance(it, Ref) and graph.values[it.id].requires_grad
            ]
            wanted = params[int(checked_input[1]) :][:1]
            index, at = (at, op.args.index(wanted[0])) if wanted and wanted[0] in op.args else (None, at)
        source = case.capture.sources.get(function.file, "")
        statements = definitions.gradient_statements(source, function.name, at)
        shapes = re.search(r"got (\[.*?\]) but expected shape compatible with (\[.*?\])", case.message)
        argument = op.args[at] if at < len(op.args) else None
        name = case.name(graph.values[argument.id], "") if isinstance(argument, Ref) else ""
        what = f"the gradient of argument {at + 1}" + (f" ({name})" if name else "")
        if shapes:
            flipped = shapes[1][1:-1].split(", ")[::-1] == shapes[2][1:-1].split(", ")
            why = f"{what} has shape {shapes[1]}, and must have {shapes[2]}" + ": it is transposed" * flipped
        elif counts := definitions.gradient_counts(case.failure):
            why = (
                f"backward returns {counts[1]}, and must return {counts[0]}: one for each argument of forward"
            )
            statements = statements[-1:]
        elif index is not None:
            why = f"{what} {'differs from the numerical one' if checked else 'is not valid'}"
        else:
            why = f"`{function.name}.backward` returns its gradients here"
            statements = statements if checked else statements[-1:]
        for rank, statement in enumerate(statements[:1] + statements[1:][-1:]):
            yield Clue(
                95 - rank, place_in(case, function.file, statement.lineno), "returns it" if rank else why
            )


def parameter_at_fault(case: Case) -> Iterator[Clue]:
    """For an optimizer that raises: the one parameter that the repro needs."""
    fault, reduced, graph = case.fault, case.reduced, case.trace.graph
    if fault is None or fault.role != "step" or reduced is None or case.failure.kind == "mismatch":
        return
    build = graph.build_of(fault)
    yield Clue(
        40 if case.failure.error == "TypeError" else 70,
        build.place if build else None,
        f"builds this `{graph.short_title(build or fault)}`",
    )
    for value in (
        graph.values[it.id] for it in reduced.reads(reduced.by_id[fault.id])[:1] if it.id in graph.values
    ):
        gradient = graph.values.get(value.gradient or 0)
        odd = gradient is not None and (gradient.sparse or gradient.dtype != value.dtype)
        kind = (
            f", whose gradient is {'sparse' if gradient.sparse else gradient.dtype}"
            if gradient and odd
            else ""
        )
        yield Clue(
            85 if odd else 45, place_of(value), f"makes {case.name(value)}{kind}; the step fails on it"
        )


def parameter_resized(case: Case) -> Iterator[Clue]:
    """An optimizer keeps state of the shape that a parameter had at its first step."""
    graph, fault = case.trace.graph, case.fault
    if fault is None or fault.role != "step":
        return
    for op in graph.ops:
        tensors = graph.tensors(op.inputs) if (op.form, op.name) == ("setattr", "data") else []
        if len(tensors) == 2 and tensors[0].shape != tensors[1].shape and op.step > 1:
            old, new = (it.shape for it in tensors)
            yield Clue(90, op.place, f"changes a parameter's shape from {old} to {new}, after earlier steps")


def users_code_in_backward(case: Case) -> Iterator[Clue]:
    for place in case.trace.in_backward[:1]:
        if case.failure.error != "CheckpointError":
            yield Clue(96, place, "this runs inside backward, and raises")


def changed_in_place(case: Case) -> Iterator[Clue]:
    graph, fault = case.graph, case.fault
    for writer in case.writers[:1]:
        assert fault is not None
        saved = {value.storage for value in (*graph.reads(fault), *graph.tensors(fault.outputs))}
        changed = [value for value in flow.changed_by(graph, writer) if value.storage in saved]
        value = next((it for it in changed if str(list(it.shape or ())[::-1]) in case.message), changed[0])
        name = case.name(value, f"a tensor of shape {value.shape}")
        verb = "updates" if writer.role == "step" else "changes"
        yield Clue(
            95,
            writer.place,
            f"{case.called(writer)} {verb} {name} in place, before the backward that needs it",
        )
        build = graph.build_of(writer) if writer.role == "layer" else None
        yield Clue(
            96,
            build.place if build else None,
            f"`inplace=True` makes it overwrite {name}, which backward needs",
        )
        yield Clue(90, fault.place, f"{case.called(fault)} saves {name} for backward")
        crossed = flow.crossing(graph, fault, case.raiser) if case.raiser else None
        if crossed is not None and writer.role == "step" and crossed.user is not case.raiser:
            kept = case.name(crossed.value)
            yield Clue(
                92,
                crossed.user.place,
                f"uses {kept}, which was computed before that update and keeps its graph",
            )


def graph_used_twice(case: Case) -> Iterator[Clue]:
    graph, fault, raiser = case.graph, case.fault, case.raiser
    crossed = (
        flow.crossing(graph, fault, raiser) if fault and raiser and "second time" in case.message else None
    )
    if crossed is None:
        return
    value, name = crossed.value, case.name(crossed.value)
    maker = graph.makers[value.id]
    for op in graph.users.get(value.id, ()):
        if op.name == "detach" and not any(it in graph.users for it in op.outputs):
            yield Clue(
                97,
                op.place,
                f"`detach()` returns a new tensor, which is thrown away, so {name} keeps its graph",
            )
    # Of two losses in one iteration it is mostly the first, as a GAN's critic, that should not reach back.
    two_losses = raiser is not None and crossed.backward.place != raiser.place
    if maker.step != crossed.user.step and not two_losses:
        made = f"{name} is made in step {maker.step:,} and used again in step {crossed.user.step:,}"
    else:
        made = f"{name} is made once, and goes into two backward passes"
    freed = f"the backward at {crossed.backward.place} has freed its graph"
    if crossed.user.role != "backward":
        yield Clue(92, crossed.user.place, f"{made}, without `detach()`; {freed}")
    yield Clue(90, maker.place, f"{made}; {freed}")
    for op in graph.users.get(value.id, ()) if two_losses else ():
        if op.id in graph.ancestors([crossed.backward]) and op.role != "backward":
            advice = f"Suggestion: detach {name} here, if this loss need not train what made it"
            yield Clue(93, op.place, f"the first use of {name}, through which its graph is freed. {advice}")
    yield from (Clue(60, place, f"the call that passes {name} on") for place in crossed.user.stack[1:2])


def graph_broken(case: Case) -> Iterator[Clue]:
    """For a loss that does not require grad: where that was lost."""
    graph, raiser = case.graph, case.raiser
    if raiser is None or raiser.role != "backward" or case.in_backward:
        return
    for root in graph.tensors(raiser.inputs[:1]):
        yield Clue(40, place_of(root), f"makes {case.name(root, 'the loss')}, of shape {root.shape}")
    if "does not require grad" not in case.message:
        return
    for value in feeding(graph, raiser):
        maker = graph.makers.get(value.id)
        if maker is None or value.shape is None:
            continue
        if any(it.requires_grad for it in graph.reads(maker)):
            how = "runs with grad off" if maker.regions else "has no gradient"
            yield Clue(95, maker.place, f"{case.called(maker)} {how}, so the graph to the weights ends here")
            return
        if maker.role == "source" and "float" in value.dtype and not value.batch:
            yield Clue(60, maker.place, f"{case.called(maker)} makes a new tensor, which has no graph")
        if (
            maker.role == "layer"
            and graph.reads(maker)[1:]
            and not any(it.requires_grad for it in graph.reads(maker))
        ):
            frozen = f"{case.called(maker)} has no weight that requires grad"
            yield Clue(45, maker.place, frozen)
            yield from (
                Clue(70, op.place, f"turns `requires_grad` off; {frozen}")
                for op in _freezes(graph, maker)[-1:]
            )


def _freezes(graph: Graph, layer: Op) -> list[Op]:
    """Matched by shape, since a weight gets a new identity when its layer is first called."""
    shapes = {it.shape for it in graph.reads(layer) if it.owner}
    return [
        op
        for op in graph.ops
        if op.name.startswith("requires_grad")
        and any(node is False for node in op.nodes)
        and graph.values[op.inputs[0]].shape in shapes
    ]


def input_unused(case: Case) -> Iterator[Clue]:
    """For `autograd.grad` by a tensor that the output was not computed from."""
    graph, raiser = case.graph, case.raiser
    if raiser is None or len(raiser.args) < 2 or "not have been used in the graph" not in case.message:
        return
    outputs, inputs = (graph.tensors(refs(arg)) for arg in raiser.args[:2])
    makers = [graph.makers[it.id] for it in outputs if it.id in graph.makers]
    used = {it.id for number in graph.ancestors(makers) for it in graph.reads(graph.by_id[number])}
    for value in inputs:
        if makers and value.id not in used and value.id in graph.makers:
            output, name = case.name(outputs[0], "the output"), case.name(value)
            yield Clue(90, place_of(value), f"makes {name}, but {output} is not computed from it")


def derivative_missing(case: Case) -> Iterator[Clue]:
    """Autograd names the kernel that has no derivative; the op that is most like that name ran it."""
    kernel = re.search(r"derivative for '?(?:aten::)?(\w+)'? is not implemented", case.message)
    graph = case.reduced
    if kernel is None or graph is None or case.in_backward:
        return

    def shared(op: Op) -> int:
        ours, theirs = graph.short_title(op).lower(), kernel[1].replace("backward", "")
        return SequenceMatcher(None, ours, theirs).find_longest_match().size

    op = max((op for op in graph.ops if op.role != "backward"), key=shared, default=None)
    if op is not None and shared(op) >= SHARED_LETTERS:
        yield Clue(90, op.place, f"the repro needs {case.called(op)}, and `{kernel[1]}` has no derivative")


def recomputed_differently(case: Case) -> Iterator[Clue]:
    """For a checkpoint whose second run differs from its first: the state that it changed."""
    graph, scope = case.trace.graph, case.trace.recomputing
    if case.failure.error != "CheckpointError" or scope is None:
        return
    first = [op for op in graph.ops if op.scope == scope]
    again = [op for op in graph.ops if op.scope == RECOMPUTING]
    starts = [
        at for at, op in enumerate(again) if first and op.place == first[0].place and op.name == first[0].name
    ]
    again = again[next((at for at in reversed(starts) if again[at].callee == first[0].callee), 0) :]
    for op in again:
        for maker in (
            graph.makers[it] for it in op.inputs if it in graph.makers and graph.makers[it].scope == scope
        ):
            yield Clue(
                96, maker.place, "the first run of the checkpointed function keeps this tensor as state"
            )
            yield Clue(95, op.place, "its recompute in backward reads that state, and so does other work")
            return
    for before, after in zip(first, again, strict=False):
        shapes = [[value.shape for value in graph.tensors(op.outputs)] for op in (before, after)]
        if before.place != after.place or (after.outputs and shapes[0] != shapes[1]):
            yield Clue(95, after.place, "from here on, the recompute in backward differs from the first run")
            return
