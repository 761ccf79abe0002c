import ast
from collections.abc import Iterator

from shapebisect.explain.case import Case, place_of, source_of
from shapebisect.explain.diagnosis import Diagnosis, Mention, cause
from shapebisect.explain.upstream import entry_of
from shapebisect.explain.variants import passing
from shapebisect.explain.variants.devices import stray_and_home
from shapebisect.model.edit import Edit
from shapebisect.model.graph import Graph, Op
from shapebisect.model.report import Blame
from shapebisect.model.value import Value

_FACTORIES = (
    "tensor",
    "as_tensor",
    "zeros",
    "ones",
    "full",
    "empty",
    "eye",
    "arange",
    "linspace",
    "logspace",
    "rand",
    "randn",
    "randint",
    "randperm",
)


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
    sides = stray_and_home(read)
    if fault is None or sides is None:
        return
    value, other = sides
    entry = entry_of(graph, value, lambda it: it.device == value.device)
    meets = f"{case.called(fault)} meets it with a tensor on {other.device}"
    says = f"{case.name(entry)} is on {entry.device}, and {meets}"
    at = place_of(entry) if entry.owner else source_of(entry)
    maker = graph.makers.get(entry.id)
    edit = None
    if maker is not None and _takes_a_device(graph, maker) and maker.keyword("device") is None:
        says = f"{says}: it is made with no `device=`"
        edit = _made_there(case, maker, other.device)
    edit = edit or _moved(case, fault, value, other)
    yield Diagnosis(
        edit.place if edit else at,
        says,
        Blame("user", "an op is given tensors on two devices"),
        also=(Mention(at, f"makes {case.name(entry)}, on {entry.device}"),),
        edit=edit,
        passing=passing(case, "device"),
    )


def _takes_a_device(graph: Graph, op: Op) -> bool:
    return op.form == "call" and not op.inputs and not op.by_library and graph.short_title(op) in _FACTORIES


def _made_there(case: Case, maker: Op, device: str) -> Edit | None:
    """Only where its function has by then named a tensor that is on that device."""
    call = case.code.call(maker.place)
    if call is None or call.callee not in _FACTORIES:
        return None
    devices: dict[str, set[str]] = {}
    for value in case.graph.tensors(case.graph.values):
        devices.setdefault(value.name, set()).add(value.device)
    names = [it.node.arg for it in call.scope.find(ast.arg) if it.scope == call.scope]
    names += [
        it.node.id
        for it in call.scope.find(ast.Name)
        if it.scope == call.scope and it.node.lineno < call.statement.node.lineno
    ]
    name = next((it for it in names if devices.get(it) == {device}), None)
    return call.with_keyword("device", f"{name}.device", f"it is made where `{name}` is") if name else None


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
