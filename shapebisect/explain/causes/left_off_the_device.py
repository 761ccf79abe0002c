import ast
from collections.abc import Iterator

from shapebisect.explain.case import Case
from shapebisect.explain.diagnosis import Diagnosis, Mention, cause
from shapebisect.explain.spots import Spot
from shapebisect.explain.upstream import feeding
from shapebisect.explain.variants import passing
from shapebisect.model.edit import Edit
from shapebisect.model.graph import Graph
from shapebisect.model.report import Blame
from shapebisect.model.value import Unregistered, Value

_BLAME = Blame("user", "a module holds something that `.to()` does not move")


@cause("left-off-the-device", turn="decisive")
def left_off_the_device(case: Case) -> Iterator[Diagnosis]:
    """A model was moved, but not its layers in a plain list, or a tensor that is only an attribute.

    Example:
        class Scaled(nn.Module):
            def __init__(self):
                super().__init__()
                self.scale = torch.ones(3)
            def forward(self, x):
                return x * self.scale[None]
        Scaled().to("meta")(torch.ones(2, 3, device="meta"))

    Silent on:
        torch.ones(4, 3, device="meta") + torch.ones(3)
    """
    fault, graph = case.fault, case.graph
    read = graph.reads(fault) if fault and case.symptoms.is_about_devices else []
    for value in read:
        entry = _held_source(graph, value)
        other = next((it.device for it in read if it.device != value.device), None)
        held = entry.unregistered
        if held is None or other in (None, "cpu") or fault is None:
            continue
        statement, name = _assignment(case, held), held.attribute
        stays = f"stays on {entry.device} when the model moves to {other}"
        edit = None
        if held.container:
            holder = "Module" if held.in_a_layer else "Parameter"
            holder += "Dict" if "dict" in held.container.lower() else "List"
            says = f"`self.{name}` is a plain {held.container}, so what it holds {stays}"
            # A ParameterList would begin to train plain tensors.
            if held.in_a_layer or entry.requires_grad:
                says += f". Suggestion: `nn.{holder}`"
                edit = _wrapped(statement, holder) if statement else None
        else:
            says = f"`self.{name}` is no parameter or buffer, so it {stays}. Suggestion: `register_buffer`"
            edit = _as_buffer(statement, name) if statement and not entry.requires_grad else None
        meets = Mention(fault.place, f"{case.called(fault)} meets it with a tensor on {other}")
        at = statement.place if statement else fault.place
        yield Diagnosis(at, says, _BLAME, also=(meets,), edit=edit, passing=passing(case, "device"))
        return


def _held_source(graph: Graph, value: Value) -> Value:
    """The nearest tensor on the same device that this one comes from, and that a module holds."""
    maker = graph.makers.get(value.id)
    sources = [value, *(feeding(graph, maker) if maker else ())]
    return next((it for it in sources if it.unregistered and it.device == value.device), value)


def _assignment(case: Case, held: Unregistered) -> Spot[ast.Assign] | None:
    """The first in its own class, or else in any: it may come from a base."""
    owner, name = held.owner, held.attribute
    found = [
        it for it in case.code.find(ast.Assign, name) if it.part(it.node.targets[0]).text == f"self.{name}"
    ]
    own = [it for it in found if any(around.node.name == owner for around in it.around(ast.ClassDef))]
    return next(iter(own or found), None)


def _wrapped(statement: Spot[ast.Assign], holder: str) -> Edit:
    content = statement.part(statement.node.value)
    return content.become(f"nn.{holder}({content.text})", "what it holds is moved, trained and saved")


def _as_buffer(statement: Spot[ast.Assign], name: str) -> Edit | None:
    if getattr(statement.scope.node, "name", "") != "__init__":
        return None
    content = statement.part(statement.node.value).text
    text = f'self.register_buffer("{name}", {content}, persistent=False)'
    return statement.become(text, "it moves with the model, and checkpoints stay as they are")
