from collections.abc import Iterator

from shapebisect.explain.case import Case
from shapebisect.explain.conflict.accounts import accounts, conflict_in
from shapebisect.explain.conflict.inquiry import inquire
from shapebisect.explain.conflict.values import function_without_return, history_of_wrong_value
from shapebisect.explain.diagnosis import Diagnosis, Mention, cause
from shapebisect.explain.variants import search
from shapebisect.model.edit import Trail
from shapebisect.model.report import Blame


@cause("wrong-value", turn="conflict")
def wrong_value(case: Case) -> Iterator[Diagnosis]:
    """A None, a tuple, a string or a float stands where a tensor or an integer belongs.

    Example:
        memory, head = nn.GRU(3, 4), nn.Linear(4, 6)
        states = memory(torch.ones(5, 2, 3))
        head(states)

    Silent on:
        nn.Linear(4, 6)(torch.ones(5, 3))
    """
    if conflict_in(case) == "value":
        yield from accounts(case)
        return
    inquiry = case.once(inquire)
    if inquiry is None or conflict_in(case):
        return
    if found := function_without_return(case, inquiry):
        name, edit = found
        yield Diagnosis(edit.place, f"`{name}` has no `return`, and so gives None", inquiry.blame, edit=edit)
        return
    steps = history_of_wrong_value(case, inquiry)
    if len(steps) < 2:
        yield from _tuple_inside_a_sequential(case, inquiry.blame)
        return
    # What a function hands out is likelier to be the wrong one of its variables than wrongly computed.
    ordered = sorted(steps[:-1], key=lambda it: not it.name.endswith("()"))
    first, *others = (
        Mention(it.place, f"`{it.name}` {'returns' if it.name.endswith('()') else 'is'} {it.fact}")
        for it in ordered
    )
    yield Diagnosis(
        *first, inquiry.blame, also=tuple(others), trail=Trail(tuple(steps)), passing=search(case).passing
    )


def _tuple_inside_a_sequential(case: Case, blame: Blame) -> Iterator[Diagnosis]:
    """No expression of the user's holds it: both layers run on one of their lines."""
    graph, fault = case.graph, case.fault
    if fault is None or not case.symptoms.names_type("tuple"):
        return
    earlier = (op for op in graph.ops if op.id < fault.id and op.role != "build")
    before = max(earlier, key=lambda op: op.id, default=None)
    if before is not None and len(before.outputs) > 1 and before.place == fault.place:
        says = f"{case.called(before)} returns a tuple, where the next layer takes one tensor"
        yield Diagnosis((graph.build_of(before) or before).place, says, blame)
