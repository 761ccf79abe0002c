"""Lines that many diagnoses name: where it fails, what the repro keeps, and what its variant changes."""

import ast
from collections.abc import Callable, Iterator

from shapebisect.explain.case import Case, place_of, source_of
from shapebisect.explain.diagnosis import Mention
from shapebisect.explain.switches import needed_settings
from shapebisect.explain.upstream import entry_of
from shapebisect.explain.variants import Search
from shapebisect.explain.variants.change import Change
from shapebisect.facts.source import last_name
from shapebisect.model.graph import Op
from shapebisect.model.value import CONTIGUOUS, Value, is_inexact
from shapebisect.render.expressions import spell

_PLUMBING = {"", "backward", "super", "manual_seed", "zeros", "ones", "rand", "randn", "randint", "tensor"}
"""Nearly every repro keeps such calls, so they say nothing."""


def where_it_fails(case: Case) -> Mention:
    failure, fault = case.failure, case.fault
    if compiled := _in_compiled_code(case):
        return compiled
    if fault is None or (fault.role == "backward" and not case.in_backward):
        verbs = {"signal": "the process dies", "hang": "it is stuck", "nan": "the NaN is noticed"}
        return Mention(case.raised_at, f"{verbs.get(failure.kind, 'raises')} here")
    op = case.called(fault)
    if failure.kind == "mismatch":
        why = f"{op} gives the result that differs" if fault.role != "check" else "the check that fails"
    elif failure.kind == "nan":
        why = (
            f"the NaN is born in the backward of {op}"
            if failure.phase == "backward"
            else f"the NaN is born in {op}"
        )
    elif fault.name == "register_hook":
        why = "the hook that is registered here fails in backward"
    elif case.in_backward:
        why = f"the backward of {op} is the one that fails"
    else:
        given = ", ".join(f"{case.name(it, '')} {it.shape} {it.spread}".strip() for it in case.operands[:4])
        does = {"signal": "dies", "hang": "is stuck"}.get(failure.kind, "raises")
        does = "warns" if case.is_warning else does
        why = f"{op} {does}, given {given}" if given else f"{op} {does} here"
    return Mention(fault.place, why)


def _in_compiled_code(case: Case) -> Mention | None:
    if case.trace.eager_error is not None or case.in_compiled_code is None:
        return None
    scripted = case.symptoms.is_from_torchscript
    why = "raises here, inside the scripted code" if scripted else "tracing stops at this line"
    return Mention(case.in_compiled_code, why)


def suspects(case: Case, found: Search) -> list[Mention]:
    """Where no line is known to be the cause: those that take part, likeliest first."""
    fails, changed = where_it_fails(case), [*needed_settings(case), *what_the_variant_changes(case, found)]
    inner, outer = (list(_needed(case, it)) for it in _kept_ops(case))
    if case.holds_body:  # the ops that remain inside say more than the call does
        return [*inner, fails, *changed, *outer]
    if case.failure.phase == "backward" and (case.fault is None or case.fault.role == "backward"):
        # A call of `backward` or `grad` says least of all.
        return [*outer, *inner, *changed]
    return [*_call_that_differs(case), fails, *changed, *outer, *inner]


def _call_that_differs(case: Case) -> Iterator[Mention]:
    """For a helper that has always passed when it was called from elsewhere, with other shapes."""
    earlier, shapes = case.trace.earlier, tuple(it.shape for it in case.operands)
    if case.fault is None or not earlier or any(it.shapes == shapes for it in earlier):
        return
    ranks = [[len(it or ()) for it in given] for given in (shapes, earlier[-1].shapes)]
    if not case.symptoms.is_about_sizes and (ranks[0] == ranks[1] or case.symptoms.names_dtypes):
        return
    passed = {str(place) for call in earlier for place in call.stack}
    caller = next((it for it in case.fault.stack if str(it) not in passed), None)
    if caller is not None and shapes and len(earlier[-1].shapes) == len(shapes):
        says = f"this call gives {case.called(case.fault)} {shapes[0]}; another, which passed, gave it"
        yield Mention(caller, f"{says} {earlier[-1].shapes[0]}")


def _kept_ops(case: Case) -> tuple[list[Op], list[Op]]:
    """The recorded ops that the reduction could not remove: those inside a function, and the rest."""
    graph = case.trace.graph
    reduced = case.reduced.ops if case.reduced else ()
    kept = [graph.by_id[op.id] for op in reduced if op.stack and op.id in graph.by_id]
    kept = [op for op in kept if op.role not in ("backward", "check") and (op.role != "build" or op.body)]
    inner = [op for op in kept if op.scope and (graph.build_of(op) or op).body is None]
    return inner, [op for op in kept if op not in inner]


def _needed(case: Case, ops: list[Op]) -> Iterator[Mention]:
    for op in ops:
        called = case.called(op)
        yield Mention(
            op.place, f"the failure needs {called}" if case.is_minimal else f"the repro runs {called}"
        )


def kept_calls(case: Case) -> Iterator[Mention]:
    """Of a reduced source. Without a control a comparison is hardly reduced, so its lines say nothing."""
    if case.repro is None or not case.kept_lines or (case.failure.kind == "mismatch" and not case.control):
        return
    defined = {it.node.name for it in case.code.find(ast.ClassDef)}
    defined |= {it.node.name for it in case.code.find(ast.FunctionDef)}
    in_repro = [it for it in ast.walk(ast.parse(case.repro.source)) if isinstance(it, ast.Call)]
    for number, place in reversed([*case.kept_lines.items()]):
        statement = case.code.statement(place)
        if statement is None or hasattr(statement.node, "body"):
            continue
        written = {call.callee for call in statement.find(ast.Call)} - defined - _PLUMBING
        kept = [last_name(call) for call in in_repro if call.lineno == number and last_name(call) in written]
        if kept:
            yield Mention(place, f"the repro keeps its call of `{kept[0]}`")


def what_the_variant_changes(case: Case, found: Search) -> Iterator[Mention]:
    change, graph = found.change, case.trace.graph
    if found.edited is not None and found.passing is not None:
        yield Mention(found.edited, f"the repro passes {found.passing.condition}")
    if change is None:
        return
    op, value = graph.by_id.get(change.value or 0), case.graph.values.get(change.value or 0)
    if change.aspect == "keyword" and op is not None:
        verb = "builds" if op.role == "build" else "calls"
        title, passes = f"`{graph.short_title(op)}`", f"the repro passes {change.condition}"
        yield Mention(op.place, passes if title in passes else f"{verb} {title}, and {passes}")
    elif change.aspect == "region" and case.fault is not None and case.fault.regions:
        region = spell(case.fault.regions[-1])
        yield Mention(case.fault.place, f"{case.called(case.fault)} runs under `{region}`")
    elif change.aspect == "value" and value is not None and value.range:
        holds = f"from {value.range.low:.6g} to {value.range.high:.6g}"
        yield Mention(source_of(value), f"makes {case.name(value, 'an input')}, whose values go {holds}")
    elif change.aspect in ("size", "rank") and value is not None and value.shape is not None:
        yield Mention(source_of(value), f"makes {case.name(value, 'an input')}, of shape {value.shape}")
    elif entered := entry_of_changed(case, change):
        yield where_it_enters(case, *entered)


def entry_of_changed(case: Case, change: Change) -> tuple[str, Value] | None:
    """The property whose change makes the repro pass, in words, and the first tensor that had it."""
    value = case.graph.values.get(change.value or 0)
    if value is None:
        return None
    properties: dict[str, tuple[str, Callable[[Value], bool]]] = {
        "dtype": (value.dtype, lambda it: it.dtype == value.dtype),
        "layout": ("the non-contiguous layout", lambda it: it.layout != CONTIGUOUS),
        "sparse": ("the sparse layout", lambda it: it.sparse),
        "device": (
            f"the device {value.device}",
            lambda it: it.device == value.device and is_inexact(it.dtype),
        ),
    }
    if change.aspect not in properties:
        return None
    what, has = properties[change.aspect]
    return what, entry_of(case.graph, value, has)


def where_it_enters(case: Case, what: str, entry: Value) -> Mention:
    if entry.batch is not None and entry.batch.item is not None:
        return Mention(entry.batch.item, f"{what} comes with the dataset's items")
    maker = case.graph.makers.get(entry.id)
    if maker is None:  # the record goes no further back
        return Mention(place_of(entry), f"{what} is first seen here")
    title = case.graph.short_title(maker)
    how = "from numpy" if title == "from_numpy" else f"through `{title}`"
    return Mention(place_of(entry), f"{what} enters here, {how}")
