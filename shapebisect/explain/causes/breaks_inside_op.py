import ast
from collections.abc import Iterator

from shapebisect.explain.case import Case
from shapebisect.explain.diagnosis import Diagnosis, cause
from shapebisect.explain.searched import searched
from shapebisect.explain.variants import search
from shapebisect.model.argument import Body, Definition, Member, Opaque, Symbol
from shapebisect.model.graph import Op
from shapebisect.model.report import Blame
from shapebisect.model.value import CONTIGUOUS

_NEED_A_LAYOUT = ("view", "view_as", "view_as_complex", "as_strided", "resize_", "set_", "numpy")
_ACCIDENTS = ("AttributeError", "UnboundLocalError", "NameError", "ZeroDivisionError")


@cause("breaks-inside-op")
def breaks_inside_op(case: Case) -> Iterator[Diagnosis]:
    """A library's op fails on something that you never wrote, or on how a tensor lies in memory.

    Example:
        factor = torch.randn(6, 4).t()
        torch.kron(factor, torch.ones(2, 2))

    Silent on:
        torch.randn(3, 4).t().view(12)
    """
    failure, fault = case.failure, case.fault
    if failure.kind != "exception" or failure.phase == "backward" or case.raised_by_user:
        return
    if case.traceback.last_package == "torch" and _is_accident(case) and case.has_repro:
        yield from searched(case, Blame("torch", f"PyTorch's own Python code breaks with {failure.error}"))
    elif fault is not None and _may_not_care_for_layout(case, fault):
        found = search(case, "layout")
        if found.passing is not None:
            reason = "the same values pass in another memory layout, which must not matter"
            yield from searched(case, Blame(case.owner, reason), found)


def _is_accident(case: Case) -> bool:
    """Not a check, and not the library's first use of a wrong thing that it was given."""
    symptoms = case.symptoms
    if case.failure.error not in _ACCIDENTS or case.traceback.ends_in_a_check:
        return False
    if case.failure.error != "AttributeError":
        return case.failure.error != "ZeroDivisionError"
    # A function that the user forgot to call is theirs: `layer(x.float)`.
    return symptoms.function_taken_for_value and not _is_given_a_function(case)


def _is_given_a_function(case: Case) -> bool:
    if case.fault is not None:
        given = (*case.fault.args, *(value for _, value in case.fault.kwargs))
        return any(isinstance(it, Opaque | Definition | Symbol | Member | Body) for it in given)
    call = case.code.call(case.raised_at)
    defined = {it.node.name for it in case.code.find(ast.FunctionDef, "def")}
    return call is None or any(
        isinstance(it, ast.Attribute | ast.Lambda) or getattr(it, "id", "") in defined
        for it in call.node.args
    )


def _may_not_care_for_layout(case: Case, fault: Op) -> bool:
    strided = case.reduced is not None and any(it.layout != CONTIGUOUS for it in case.reduced.inputs)
    if not strided or fault.by_library or fault.writes or case.owner == "user":
        return False
    # An op that says so in its own words is only checking its input.
    return case.graph.short_title(fault) not in _NEED_A_LAYOUT and case.symptoms.view_failed
