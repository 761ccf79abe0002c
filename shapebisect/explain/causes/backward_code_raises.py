from collections.abc import Iterator

from shapebisect.explain.case import Case
from shapebisect.explain.diagnosis import Diagnosis, Mention, cause
from shapebisect.explain.searched import searched
from shapebisect.model.report import Blame


@cause("backward-code-raises")
def backward_code_raises(case: Case) -> Iterator[Diagnosis]:
    """A hook or a `backward` of your own raises.

    Example:
        hidden = nn.Linear(2, 5)(torch.randn(3, 2))
        def mask(grad):
            return grad * torch.ones(7)
        hidden.register_hook(mask)
        hidden.exp().sum().backward()

    Silent on:
        hidden = nn.Linear(2, 5)(torch.randn(3, 2))
        hidden.register_hook(lambda grad: grad * 2)
        hidden.exp().backward()
    """
    if case.failure.phase != "backward" or case.failure.kind != "exception":
        return
    if case.failure.error == "CheckpointError":
        return
    blame = Blame("user", "the code that fails in backward is your own")
    if case.trace.in_backward and not (case.traceback.last_package and case.holds_body):
        inside = Mention(case.trace.in_backward[0], "this runs inside backward, and raises")
        yield from searched(case, blame, first=[inside])
    elif case.fault is not None and case.fault.name == "register_hook":
        yield from searched(case, blame)
