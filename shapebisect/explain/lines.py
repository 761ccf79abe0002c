"""Ranks the clues that the rules find, and names at most five lines."""

import re
from collections.abc import Callable, Iterator
from itertools import islice

from shapebisect.explain import batches, gradients, numbers, shapes, text
from shapebisect.explain.case import Case, Clue
from shapebisect.model.failure import Place
from shapebisect.model.report import Blame, Line
from shapebisect.render.expressions import spell

MOST_LINES = 5
_SAYS_LITTLE = re.compile(r"\.backward\(|^(import|from|class|def|for|super)\b")
Rule = Callable[[Case], Iterator[Clue]]


def where_it_fails(case: Case) -> Iterator[Clue]:
    failure, fault = case.failure, case.fault
    if fault is None or (fault.role == "backward" and not case.in_backward):
        # `loss.backward()` is never the line to change, so it is named only for want of any other.
        rank = 1 if failure.phase == "backward" else 50
        verb = {
            "signal": "the process dies here",
            "hang": "it is stuck here",
            "nan": "the NaN is noticed here",
        }
        yield from (Clue(rank, place, verb.get(failure.kind, "raises here")) for place in failure.stack[:1])
        yield from (
            Clue(rank // 4, place, "the call that leads there")
            for place in failure.stack[1:2]
            if _hands_something_over(place)
        )
        return
    given = ", ".join(f"{case.name(value, '')} {value.shape}".strip() for value in case.operands[:4])
    op = case.called(fault)
    if failure.kind == "mismatch":
        why = f"{op} gives the result that differs" if fault.role != "check" else "the check that fails"
    elif failure.kind == "nan":
        why = f"the NaN is born in {'the backward of ' * (failure.phase == 'backward')}{op}"
    elif fault.name == "register_hook":
        why = "the hook that is registered here fails in backward"
    elif case.in_backward:
        why = f"the backward of {op} is the one that fails"
    else:
        does = {"signal": "dies", "hang": "is stuck"}.get(failure.kind, "raises")
        why = f"{op} {does}" + (f", given {given}" if given else " here")
    yield Clue(80 if case.in_backward or failure.kind != "exception" else 50, fault.place, why)
    build = case.trace.graph.build_of(fault) if fault.role == "layer" and not case.in_backward else None
    if build is not None and failure.kind == "exception" and build.args:
        sizes = ", ".join(spell(arg) for arg in build.args)
        yield Clue(35, build.place, f"builds it as {case.trace.graph.short_title(build)}({sizes})")
    passed_from = {call.stack[1] for call in case.trace.earlier if len(call.stack) > 1}
    for caller in fault.stack[1:2]:
        if passed_from and caller not in passed_from and not case.in_backward:
            shapes = tuple(it.shape for it in case.operands)
            same = any(call.shapes == shapes for call in case.trace.earlier)
            yield Clue(
                45 if same else 70,
                caller,
                f"this call gives it {given}; it passed when called from {min(map(str, passed_from))}",
            )
        elif not case.in_backward and fault.place != caller and _hands_something_over(caller):
            yield Clue(5, caller, "the call that leads there")


def _hands_something_over(call: Place) -> bool:
    """Unlike `main()`, or `train(config)` at the foot of a script."""
    return call.function != "<module>" or "=" in call.text.partition("(")[0]


def what_the_repro_needs(case: Case) -> Iterator[Clue]:
    """An op that the reduction could not remove is part of the cause."""
    reduced = case.reduced
    # When a compiler or a transform fails, the ops that remain inside say more than its call does.
    graph = case.trace.graph
    inside = 85 if case.holds_body else 15
    # In a double backward, the op that was differentiated says more than the call of `grad` does.
    outside = 85 if case.in_backward and case.fault and case.fault.role == "backward" else 20
    kept = [op for op in reduced.ops if op.stack] if reduced else []
    for op in (op for op in kept if op.role not in ("backward", "check") and (op.role != "build" or op.body)):
        what = "call" if op.role == "wrapped" else f"`{graph.short_title(graph.by_id[op.id])}`"
        calls = (graph.build_of(op) or op).body is not None
        if op.regions and case.cure and case.cure.aspect == "region":
            yield Clue(86, op.place, f"{what} runs under `{spell(op.regions[-1])}`, which the failure needs")
        yield Clue(
            inside if op.scope and not calls else outside if not op.scope and op.role != "build" else 20,
            op.place,
            f"the repro needs this {what}",
        )
    for place in reversed([*case.kept_lines.values()]):
        if not _SAYS_LITTLE.search(place.text):
            yield Clue(10 if graph.ops else 20, place, "the repro needs this line")
    if case.edited is not None:
        yield Clue(55, case.edited[0], f"the repro passes {case.edited[1]}")


RULES: tuple[Rule, ...] = (
    text.missing_name,
    text.none_used,
    text.line_in_message,
    gradients.wrong_gradient,
    gradients.changed_in_place,
    gradients.graph_used_twice,
    gradients.graph_broken,
    gradients.input_unused,
    gradients.derivative_missing,
    gradients.recomputed_differently,
    gradients.parameter_at_fault,
    gradients.parameter_resized,
    gradients.users_code_in_backward,
    numbers.index_out_of_range,
    numbers.not_finite,
    numbers.property_entered,
    numbers.values_made,
    numbers.setting_differs,
    numbers.largest_tensors,
    batches.short_last_batch,
    batches.odd_item,
    batches.item_of_other_types,
    shapes.axis_squeezed_away,
    shapes.layer_does_not_fit,
    shapes.batch_on_other_axis,
    shapes.tuple_passed_on,
    shapes.shape_in_message,
    shapes.size_entered,
    where_it_fails,
    what_the_repro_needs,
)


def lines_of(case: Case, blame: Blame) -> tuple[Line, ...]:
    if case.failure.lost_a_peer:
        return ()
    clues = sorted((clue for rule in RULES for clue in rule(case)), key=lambda clue: -clue.rank)
    if (
        blame.party not in ("user", "unclear")
        and not case.holds_body
        and not (case.fault and case.fault.role == "backward")
    ):
        clues = [*islice(where_it_fails(case), 1), *clues]  # nothing of the user's is wrong
    lines: dict[str, Line] = {}
    for clue in clues:
        if clue.place is not None and (clue.rank > 1 or not lines):
            lines.setdefault(str(clue.place), Line(clue.place, clue.why))
    return tuple(lines.values())[:MOST_LINES]
