import ast
from collections.abc import Iterator

from shapebisect.explain.autograd_edits import detached_at
from shapebisect.explain.case import Case
from shapebisect.explain.diagnosis import Diagnosis, cause
from shapebisect.explain.variants import passing
from shapebisect.model.report import Blame


@cause("numpy-needs-detach")
def numpy_needs_detach(case: Case) -> Iterator[Diagnosis]:
    """A tensor that requires grad is handed to numpy.

    Example:
        scores = nn.Linear(3, 2)(torch.randn(4, 3))
        table = scores.cpu().numpy()

    Silent on:
        torch.ones(3, dtype=torch.bfloat16).numpy()
    """
    fault = case.fault
    if not case.symptoms.needs_detach:
        return
    value = next((it for it in case.operands if it.requires_grad), None)
    says = f"{case.name(value) if value else 'a tensor'} requires grad, and numpy cannot keep its graph"
    call, edit = case.code.call(case.raised_at), None
    if call is not None and call.callee == "numpy" and isinstance(call.node.func, ast.Attribute):
        tensor = call.part(call.node.func.value)
        edit = call.become(f"{tensor.atom}.detach().numpy()", "numpy gets the values alone")
    elif fault is not None and value is not None:
        edit = detached_at(case, fault, value)
    blame = Blame("user", "your code hands numpy a tensor that is part of a graph")
    yield Diagnosis(
        case.raised_at, f"{says}. Suggestion: `.detach()`", blame, edit=edit, passing=passing(case, "numpy")
    )
