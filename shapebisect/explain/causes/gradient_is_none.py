import ast
from collections.abc import Iterator

from shapebisect.explain.case import Case, place_of
from shapebisect.explain.diagnosis import Diagnosis, Mention, cause
from shapebisect.model.report import Blame


@cause("gradient-is-none")
def gradient_is_none(case: Case) -> Iterator[Diagnosis]:
    """A `.grad` that is None is used: its tensor is no leaf, or no backward has reached it.

    Example:
        image = torch.rand(3, requires_grad=True)
        noisy = image + 0.1
        noisy.sum().backward()
        noisy.grad.abs()

    Silent on:
        image = None
        image.abs()
    """
    failing = case.code.expression(case.raised_at)
    if failing is None or not case.symptoms.mentions_none:
        return
    operands = [it for it in ast.iter_child_nodes(failing.node) if isinstance(it, ast.Attribute)]
    gradients = [failing.part(it.value) for it in operands if it.attr == "grad"]
    if len(gradients) != 1:
        return
    name = gradients[0].text
    blame = Blame("user", "your code uses a gradient that autograd has not stored")
    says = f"`{name}.grad` is None: only a leaf that requires grad gets one, from a backward that reaches it"
    value = next((it for it in reversed([*case.graph.values.values()]) if it.name == name), None)
    made = case.code.statement(place_of(value)) if value else None
    if value is None or made is None:
        yield Diagnosis(case.raised_at, says, blame)
    elif value.requires_grad and not value.leaf:
        edit = made.become_lines(
            [made.text, f"{name}.retain_grad()"], f"backward stores the gradient of `{name}`"
        )
        no_leaf = f"`{name}` is computed here, so it is no leaf, and backward stores no `.grad` for it"
        yield Diagnosis(case.raised_at, says, blame)
        yield Diagnosis(made.place, no_leaf, blame, edit=edit)
    else:
        makes = f"makes `{name}`" if value.requires_grad else f"makes `{name}`, which does not require grad"
        yield Diagnosis(case.raised_at, says, blame, also=(Mention(made.place, makes),))
