from collections.abc import Iterator

from shapebisect.explain.case import Case
from shapebisect.explain.diagnosis import Diagnosis, Mention, cause
from shapebisect.explain.searched import searched
from shapebisect.model.report import Blame


@cause("internal-error")
def internal_error(case: Case) -> Iterator[Diagnosis]:
    """An internal assert fires, or an error leaks from a backend, where bad input should get a clear error.

    Example:
        torch.fft.fft2(torch.ones(0, 6, 6))

    Silent on:
        assert torch.ones(3).sum() < 1, "INTERNAL ASSERT FAILED, please report a bug"
    """
    symptoms, owner = case.symptoms, case.owner
    if case.raised_by_user:
        return
    if symptoms.is_internal_assert and owner in ("torch", "unclear"):
        blame = Blame("torch", "an internal assert fired, where bad input should get a clear error")
    elif symptoms.is_internal_assert:
        blame = Blame(
            owner, f"the internal assert is in {case.owners_name}, whatever its message says of PyTorch"
        )
    elif symptoms.leaked_from_backend and case.reduced is not None:
        blame = Blame(owner, "an internal error leaked out, where the input should work or get a clear error")
    else:
        return
    yield from searched(case, blame, first=list(_ddp_options(case)))


def _ddp_options(case: Case) -> Iterator[Mention]:
    """DDP's reducer fails in backward, far from the line that set it up."""
    if case.symptoms.is_from_reducer:
        for call in case.code.calls("DistributedDataParallel", "DDP"):
            if options := ", ".join(f"`{it.arg}`" for it in call.node.keywords if it.arg):
                yield Mention(
                    call.place, f"the assert is in DDP's reducer, which is set up here with {options}"
                )
