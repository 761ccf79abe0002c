import ast
from collections.abc import Iterator

from shapebisect.explain.case import Case
from shapebisect.explain.diagnosis import Diagnosis, cause
from shapebisect.explain.spots import Spot
from shapebisect.facts.origins.bindings import default_of
from shapebisect.model.report import Blame


@cause("tensor-as-condition")
def tensor_as_condition(case: Case) -> Iterator[Diagnosis]:
    """An `if` of yours asks whether a tensor of several numbers is true.

    Example:
        def weighted(x, mask=None):
            if mask:
                x = x * mask
            return x
        weighted(torch.randn(3, 4), torch.ones(3, 4))

    Silent on:
        nn.MSELoss(torch.ones(3), torch.ones(3))
    """
    statement = case.code.statement(case.raised_at)
    if statement is None or not case.symptoms.tensor_taken_for_truth or not case.raised_in_users_code:
        return
    blame = Blame("user", "a tensor of several numbers is neither true nor false")
    tests = [getattr(it.node, "test", None) for it in (statement, *statement.find(ast.IfExp))]
    for test in (statement.part(it) for it in tests if isinstance(it, ast.expr)):
        is_negated = isinstance(test.node, ast.UnaryOp) and isinstance(test.node.op, ast.Not)
        name = getattr(test.node, "operand", None) if is_negated else test.node
        if isinstance(name, ast.Name) and _may_be_none(test, name.id):
            edit = test.become(
                f"{name.id} is {'' if is_negated else 'not '}None", "it asks whether one was given"
            )
            yield Diagnosis(test.place, f"`{name.id}` is either None or a tensor", blame, edit=edit)
            return
    says = "asks whether a whole tensor is true. Suggestion: `.any()`, `.all()` or `torch.where`"
    yield Diagnosis(case.raised_at, says, blame)


def _may_be_none(test: Spot[ast.expr], name: str) -> bool:
    function = test.scope.node
    values = [default_of(function, name)] if isinstance(function, ast.FunctionDef) else []
    setters = test.scope.find(ast.Assign)
    values += [it.node.value for it in setters if it.part(it.node.targets[0]).text == name]
    return any(isinstance(it, ast.Constant) and it.value is None for it in values)
