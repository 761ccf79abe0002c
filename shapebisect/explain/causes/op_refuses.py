import ast
from collections.abc import Iterator

from shapebisect.explain.case import Case
from shapebisect.explain.diagnosis import Diagnosis, Mention, cause
from shapebisect.explain.searched import searched
from shapebisect.explain.variants import Search, search
from shapebisect.model.report import Blame
from shapebisect.model.value import is_inexact


@cause("op-refuses")
def op_refuses(case: Case) -> Iterator[Diagnosis]:
    """An op turns down valid input: too large, or of a dtype or layout that it has no kernel for.

    Example:
        covariance = torch.eye(5, dtype=torch.bfloat16) * 2
        torch.linalg.cholesky(covariance)

    Silent on:
        logits = torch.ones(3) * 90
        assert logits.max() < 50, "logits too large"
    """
    symptoms, fault = case.symptoms, case.fault
    if case.raised_by_user or not symptoms.is_refusal or symptoms.kernel_without_derivative:
        return
    if case.owner in ("user", "unclear") or (fault is None and case.owner != "torch"):
        return
    found = search(case)
    if symptoms.lacks_complex_kernel:
        blame = Blame("unclear", "the op has no kernel for complex numbers, and may have no meaning for them")
    elif symptoms.lacks_narrow_float_kernel and not _passes_with_a_wider_float(found):
        blame = Blame("unclear", "the op has no kernel for this float type, and was not shown to take any")
    else:
        blame = Blame(case.owner, f"the input is valid, and {case.owners_name} refuses it")
    yield from searched(case, blame, found, _sparse_gradients(case))


def _passes_with_a_wider_float(found: Search) -> bool:
    if found.passing is None:
        return False
    return found.change is None or any(is_inexact(value.dtype) for value in found.change.graph.inputs)


def _sparse_gradients(case: Case) -> list[Mention]:
    if not case.symptoms.lacks_sparse_kernel:
        return []
    calls = [
        it
        for it in case.code.find(ast.Call, "sparse")
        if (flag := it.keyword("sparse")) and flag.text == "True"
    ]
    return [
        Mention(it.place, f"`sparse=True` gives this `{it.callee}` a sparse gradient") for it in calls[:1]
    ]
