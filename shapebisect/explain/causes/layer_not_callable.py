import ast
from collections.abc import Iterator

from shapebisect.explain.case import Case
from shapebisect.explain.diagnosis import Diagnosis, cause
from shapebisect.explain.spots import Spot
from shapebisect.model.report import Blame


@cause("layer-not-callable")
def layer_not_callable(case: Case) -> Iterator[Diagnosis]:
    """What is called as a layer only holds layers: a `ModuleList`, or the tuple that a stray comma makes.

    Example:
        hidden = nn.Linear(4, 8),
        hidden(torch.ones(2, 4))

    Silent on:
        sizes = torch.ones(2, 4).shape
        sizes(0)
    """
    call = case.code.call(case.raised_at)
    is_a_list = case.symptoms.class_without_forward == "ModuleList"
    if call is None or not (is_a_list or case.symptoms.uncallable_type == "tuple"):
        return
    name = call.part(call.node.func).text
    for setter in (it for it in case.code.assignments_to(name) if _in_one_class(it, call)):
        value = setter.part(setter.node.value)
        if isinstance(value.node, ast.Tuple) and len(value.node.elts) == 1:
            edit = value.become(value.part(value.node.elts[0]).text, "the comma is dropped")
            says = f"the comma at the end makes `{name}` a tuple"
            yield Diagnosis(setter.place, says, Blame("user", "a tuple holds your layer"), edit=edit)
        elif is_a_list and isinstance(value.node, ast.Call) and value.callee == "ModuleList":
            package = value.part(value.node.func).text.removesuffix("ModuleList")
            layers = "".join(f"*{value.part(it).atom}" for it in value.node.args[:1])
            edit = value.become(f"{package}Sequential({layers})", "its layers run one after another")
            says = f"`{name}` is a ModuleList, which only holds layers. A Sequential also calls them"
            blame = Blame("user", "a ModuleList cannot be called")
            yield Diagnosis(setter.place, says, blame, edit=edit if package else None)


def _in_one_class(one: Spot[ast.AST], other: Spot[ast.AST]) -> bool:
    return next(one.around(ast.ClassDef), None) == next(other.around(ast.ClassDef), None)
