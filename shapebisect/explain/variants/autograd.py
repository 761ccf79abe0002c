"""Variants that give autograd what it asked for."""

import ast
from collections.abc import Iterator
from dataclasses import replace

from shapebisect.explain.case import Case
from shapebisect.explain.variants.change import Change, name_in
from shapebisect.facts import definitions
from shapebisect.facts.flow import changed_by
from shapebisect.model.argument import Call, Ref, Symbol
from shapebisect.model.editing import (
    passed_through,
    without_keywords,
)
from shapebisect.model.graph import Graph
from shapebisect.model.value import is_inexact


def corrected_gradient(case: Case, graph: Graph) -> Iterator[Change]:
    fault, index = graph.by_id[graph.fault], case.symptoms.gradient_index
    if index is None:
        return
    from shapebisect.syntax.definitions import with_returned_gradient

    for function in definitions.definitions_in(graph):
        for at, arg in enumerate(fault.args):
            shape = graph.values[arg.id].shape if isinstance(arg, Ref) else None
            if shape is None:
                continue
            fixes = {
                "({}).mT": "transposed",
                f"({{}}).sum_to_size({shape})": "summed to its input's shape",
                f"({{}}).reshape({shape})": "reshaped",
            }
            for template, how in fixes.items():
                if source := with_returned_gradient(function.source, at, template):
                    fixed = definitions.redefined(graph, function, replace(function, source=source))
                    yield Change(fixed, f"when backward returns that gradient {how}", "gradient")


def completed_gradients(case: Case, graph: Graph) -> Iterator[Change]:
    if not case.symptoms.gradient_counts:
        return
    for function in definitions.definitions_in(graph):
        for last in definitions.gradient_statements(function.source, function.name, 0)[-1:]:
            text = ast.get_source_segment(function.source, last) or ""
            returned = (
                len(last.value.elts)
                if isinstance(last, ast.Return) and isinstance(last.value, ast.Tuple)
                else 1
            )
            missing = len(graph.by_id[graph.fault].args) - returned
            head, _, tail = function.source.rpartition(text)
            source = head + text.rstrip(",") + ", None" * missing + tail
            fixed = definitions.redefined(graph, function, replace(function, source=source))
            yield Change(fixed, "when backward returns None for each other argument", "gradient")


def detached(case: Case, graph: Graph) -> Iterator[Change]:
    first = next(
        (at for at, op in enumerate(graph.ops) if op.role == "backward" and op.id != graph.raiser), None
    )
    if first is None:
        return
    before = {value for op in graph.ops[:first] if op.role != "build" for value in op.outputs}
    for op in graph.ops[first:]:
        crossing = [
            value
            for value in dict.fromkeys(op.inputs)
            if value in before and graph.values[value].shape is not None
        ]
        if not crossing or op.role == "backward":
            continue
        for methods in (["detach"], ["requires_grad_", "detach"]):
            changed = graph
            for value in crossing:
                user = changed.by_id[op.id]
                for method in methods:
                    changed = passed_through(changed, value, user, method)
                    user = changed.ops[changed.ops.index(changed.by_id[user.id]) - 1]
            yield Change(
                changed, f"when {name_in(graph, crossing[0])} is detached after the first backward", "detach"
            )


def out_of_place(case: Case, graph: Graph) -> Iterator[Change]:
    for op in (op for op in graph.ops if changed_by(graph, op) and case.failure.kind == "exception"):
        build = graph.build_of(op)
        if op.role == "step":
            later = graph.with_ops([*(it for it in graph.ops if it is not op), op])
            yield Change(later, "when the optimizer steps after that backward", "order")
        elif op.form == "operator" or (op.form == "method" and op.name.endswith("_")):
            plain = replace(op, name=op.name[:-1], writes=())
            yield Change(graph.with_op(plain), f"with `{plain.name}` in place of `{op.name}`", "in place")
        elif (build or op).keyword("inplace"):
            yield Change(
                without_keywords(graph, [((build or op).id, "inplace")]),
                "without `inplace=True`",
                "in place",
                (build or op).id,
            )
        if op.role != "step" and op.writes[0] in op.inputs:
            copied = passed_through(graph, op.writes[0], op, "clone")
            clone = copied.ops[graph.ops.index(op)].outputs[0]
            copied = copied.with_value(clone, name="changed").with_op(
                replace(copied.by_id[op.id], writes=(clone,))
            )
            yield Change(
                copied, f"when {name_in(graph, op.writes[0])} is cloned before it is changed", "in place"
            )


def without_grad(case: Case, graph: Graph) -> Iterator[Change]:
    if case.symptoms.leaf_changed:
        op = graph.by_id[graph.raiser]
        quiet = replace(op, regions=(*op.regions, Call(Symbol("torch.no_grad"))))
        yield Change(graph.with_op(quiet), "under `torch.no_grad()`", "grad mode")


def graph_kept(case: Case, graph: Graph) -> Iterator[Change]:
    """Without the op that cuts a loss off from its weights, or that freezes them."""
    if not case.symptoms.has_no_graph:
        return
    for op in graph.ops:
        if op.name in ("detach", "data", "requires_grad", "requires_grad_"):
            rest = graph.with_ops(it for it in graph.ops if it is not op)
            kept = rest.rewired(dict.fromkeys(op.outputs, op.inputs[0]))
            yield Change(kept, f"without `{op.name}`", "graph")


def moved_grad(case: Case, graph: Graph) -> Iterator[Change]:
    """Never so that nothing requires grad, or only the loss: that would train nothing."""
    floats = [value for value in graph.inputs if is_inexact(value.dtype)]
    learning = [value for value in floats if value.requires_grad]
    losses = {op.inputs[0] for op in graph.ops if op.role == "backward" and op.inputs}
    trains = any(op.role in ("backward", "step") for op in graph.ops)
    for value in (it for it in floats if it.id not in losses):
        name = name_in(graph, value)
        toggled = graph.with_value(value.id, requires_grad=not value.requires_grad)
        if not value.requires_grad:
            if case.symptoms.is_about_grad:
                yield Change(toggled, f"when {name} requires grad", "grad")
            continue
        if len(learning) > 1 or not trains:
            yield Change(toggled, f"when {name} does not require grad", "grad")
        for other in (it for it in floats if not it.requires_grad):
            moved = toggled.with_value(other.id, requires_grad=True)
            yield Change(moved, f"when {name_in(graph, other)} requires grad in place of {name}", "grad")


def as_asked(case: Case, graph: Graph) -> Iterator[Change]:
    """With one number for a backward that needs one, and no graph for numpy."""
    op = graph.by_id[graph.raiser]
    for value in graph.tensors(op.inputs[:1]):
        if case.symptoms.needs_scalar:
            yield Change(passed_through(graph, value.id, op, "mean"), "with the mean of the loss", "mean")
        if case.symptoms.needs_detach:
            condition = f"when {name_in(graph, value)} is detached first"
            yield Change(passed_through(graph, value.id, op, "detach"), condition, "numpy")
