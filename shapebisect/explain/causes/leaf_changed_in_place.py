import ast
from collections.abc import Iterator

from shapebisect.explain.autograd_edits import out_of_place
from shapebisect.explain.case import Case
from shapebisect.explain.diagnosis import Diagnosis, cause
from shapebisect.explain.spots import Spot
from shapebisect.explain.variants import passing
from shapebisect.model.report import Blame
from shapebisect.model.value import Value


@cause("leaf-changed-in-place")
def leaf_changed_in_place(case: Case) -> Iterator[Diagnosis]:
    """A weight, or another leaf that requires grad, is changed in place while autograd is on.

    Example:
        weight = torch.ones(3, requires_grad=True)
        weight.square().sum().backward()
        weight -= 0.1 * weight.grad

    Silent on:
        weight = torch.ones(3, requires_grad=True)
        with torch.no_grad():
            weight -= torch.ones(4)
    """
    fault = case.fault
    if fault is None or not case.operands or not case.symptoms.leaf_changed or fault.by_library:
        return
    leaf = case.operands[0]
    blame = Blame("user", "your code changes a tensor in place whose gradient autograd is to find")
    says = f"changes {case.name(leaf)} {leaf.shape} in place, a leaf that requires grad"
    statement = case.code.statement(fault.place)
    if statement is not None and _updates_a_weight(statement, leaf):
        quiet = ["with torch.no_grad():", "    " + statement.text]
        edit = statement.become_lines(quiet, "the update is not recorded for backward")
        advice = "Suggestion: do it under `torch.no_grad()`"
        yield Diagnosis(
            fault.place, f"{says}. {advice}", blame, edit=edit, passing=passing(case, "grad mode")
        )
    else:
        yield Diagnosis(
            fault.place, says, blame, edit=out_of_place(case, fault), passing=passing(case, "in place")
        )


def _updates_a_weight(statement: Spot[ast.stmt], leaf: Value) -> bool:
    """Unlike a step of the forward pass, whose result must keep its gradient."""
    words = {it.node.attr for it in statement.find(ast.Attribute)}
    return bool(leaf.path or leaf.owner or words & {"grad", "weight", "bias"}) or isinstance(
        statement.node, ast.Expr
    )
