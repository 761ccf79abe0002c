from collections.abc import Iterator

from shapebisect.explain.case import Case
from shapebisect.explain.diagnosis import Diagnosis, cause
from shapebisect.explain.searched import searched
from shapebisect.model.report import Blame


@cause("backward-rejects", turn="fallback")
def backward_rejects(case: Case) -> Iterator[Diagnosis]:
    """A library's backward fails on inputs that its forward accepted.

    Example:
        guess = torch.randn(4, requires_grad=True)
        goal = torch.ones(4, dtype=torch.float64)
        F.huber_loss(guess, goal).backward()

    Silent on:
        guess = torch.randn(4, requires_grad=True)
        F.huber_loss(guess, torch.ones(4)).backward(torch.ones(3))
    """
    failure = case.failure
    if failure.phase != "backward" or failure.kind != "exception" or case.raised_by_user:
        return
    if not case.in_backward and (case.symptoms.has_no_graph or case.traceback.ends_in_a_check):
        return
    yield from searched(case, _blame(case))


def _blame(case: Case) -> Blame:
    reduced = case.reduced
    if case.symptoms.anomaly_detected:
        return Blame("user", "the op was given values for which its derivative is not defined")
    if not case.has_repro or (case.capture.trace and not case.in_backward):
        return Blame("unclear", "it fails in backward, and nothing shows which op's backward is at fault")
    if reduced is None and case.symptoms.saved_tensor_changed:
        return Blame("unclear", "a tensor that backward needed was changed, and nothing shows by whom")
    if reduced is not None and any(
        op.name == "register_hook" or (op.writes and op.was) for op in reduced.ops
    ):
        return Blame("unclear", "it fails in backward, and needs a hook or an in-place op of yours to do so")
    if case.owner == "user":
        return Blame("user", "the backward of your own function fails, or is missing")
    return Blame(case.owner, f"forward accepted these inputs, and {case.owners_name}'s own backward did not")
