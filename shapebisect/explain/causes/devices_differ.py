import ast
from collections.abc import Iterator

from shapebisect.explain.case import Case, place_of, source_of
from shapebisect.explain.diagnosis import Diagnosis, Mention, cause
from shapebisect.explain.upstream import entry_of
from shapebisect.explain.variants import passing
from shapebisect.model.edit import Edit
from shapebisect.model.graph import Op
from shapebisect.model.report import Blame
from shapebisect.model.value import Value


@cause("devices-differ")
def devices_differ(case: Case) -> Iterator[Diagnosis]:
    """An op is given tensors on two devices.

    Example:
        hidden = torch.ones(4, 3, device="meta")
        positions = torch.arange(3)
        hidden + positions

    Silent on:
        torch.ones(4, 3, device="meta") + torch.ones(5, device="meta")
    """
    fault, graph = case.fault, case.graph
    read = graph.reads(fault) if fault and case.symptoms.is_about_devices else []
    away = [it for it in read if it.device != "cpu"]
    if fault is None or not away:
        return
    blame = Blame("user", "an op is given tensors on two devices")
    for value in (it for it in read if it.device == "cpu" and it.shape):
        entry = entry_of(graph, value, lambda it: it.device == "cpu")
        other = f"a tensor on {away[0].device}"
        says = f"{case.name(entry)} is on cpu, and {case.called(fault)} meets it with {other}"
        at = place_of(entry) if entry.owner else source_of(entry)
        edit = _moved(case, fault, value, away[0])
        yield Diagnosis(
            edit.place if edit else at,
            says,
            blame,
            also=(Mention(at, f"makes {case.name(entry)}, on cpu"),),
            edit=edit,
            passing=passing(case, "device"),
        )
        return


def _moved(case: Case, fault: Op, value: Value, other: Value) -> Edit | None:
    """Only where the failing line names both tensors."""
    statement = case.code.statement(fault.place)
    if statement is None or value.owner is not None:
        return None
    names = {
        it.text.removeprefix("self."): it
        for it in statement.find(ast.expr)
        if not isinstance(getattr(it.node, "ctx", None), ast.Store)
    }
    if value.name not in names:
        return None
    device = f"{names[other.name].text}.device" if other.name in names else repr(other.device)
    return names[value.name].become(
        f"{names[value.name].text}.to({device})", f"`{value.name}` is moved at each call"
    )
