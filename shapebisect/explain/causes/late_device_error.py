from collections.abc import Iterator

from shapebisect.explain.case import Case
from shapebisect.explain.diagnosis import Diagnosis, Mention, cause
from shapebisect.model.graph import Op
from shapebisect.model.report import Blame

MOST_SUSPECTS = 3


@cause("late-device-error", turn="decisive")
def late_device_error(case: Case) -> Iterator[Diagnosis]:
    """A kernel failed on the device, and no index that was kept explains it. It may be a kernel of your own.

    Example:
        torch._assert_async(torch.tensor(False), "CUDA error: an illegal memory access was encountered")

    Silent on:
        torch._assert_async(torch.tensor(False), "CUDA error: invalid configuration argument")
    """
    if not case.symptoms.is_late:
        return
    fault = case.fault
    if case.trace.blocking:
        if fault is not None and _is_own_kernel(fault):
            says = f"launches the kernel {case.called(fault)}, which fails: {case.symptoms.headline}"
            blame = Blame("user", "a kernel of your own fails on the device")
            yield Diagnosis(fault.place, says, blame, also=_definition(case, fault))
        return
    blame = Blame("unclear", "a device reports an error late, and the kernel that caused it is not known")
    surfaces = Mention(case.raised_at, "the error surfaces here; an earlier kernel caused it")
    kernels = {str(op.place): op for op in reversed(case.graph.ops) if _is_own_kernel(op)}
    for op in list(kernels.values())[:MOST_SUSPECTS]:
        says = f"launches your kernel {case.called(op)} before the error surfaces"
        yield Diagnosis(op.place, says, blame, "guessed", also=(*_definition(case, op), surfaces))
    if not kernels:
        yield Diagnosis(*surfaces, blame, "guessed")


def _is_own_kernel(op: Op) -> bool:
    """A Triton kernel of the user's, or an op that they or a package have registered."""
    if op.role == "kernel":
        return op.package == "user"
    name = getattr(op.callee, "text", "")
    return name.startswith("torch.ops.") and not name.startswith(("torch.ops.aten.", "torch.ops.prims."))


def _definition(case: Case, op: Op) -> tuple[Mention, ...]:
    """The lines of a Triton kernel that touch memory."""
    name = case.graph.title(op)
    accesses = [it for it in case.code.calls("load", "store") if getattr(it.scope.node, "name", "") == name]
    return tuple(
        Mention(it.place, f"`{name}` computes an address to {it.callee} here") for it in accesses[:2]
    )
