from collections.abc import Iterator

from shapebisect.explain.case import Case
from shapebisect.explain.diagnosis import Diagnosis, Mention, cause
from shapebisect.explain.searched import searched
from shapebisect.model.report import Blame


@cause("parameter-resized")
def parameter_resized(case: Case) -> Iterator[Diagnosis]:
    """A parameter changes its shape, and its optimizer keeps state of the old one.

    Example:
        weight = nn.Parameter(torch.ones(3))
        optimizer = torch.optim.SGD([weight], lr=0.1, momentum=0.9)
        for size in (3, 5):
            weight.data = torch.ones(size)
            optimizer.zero_grad()
            weight.sum().backward()
            optimizer.step()

    Silent on:
        weight = nn.Parameter(torch.ones(3))
        weight.data = torch.ones(5)
        weight + torch.ones(3)
    """
    graph = case.trace.graph
    if case.fault is None or case.fault.role != "step":
        return
    for op in graph.ops:
        tensors = graph.tensors(op.inputs) if (op.form, op.name) == ("setattr", "data") else []
        if len(tensors) == 2 and tensors[0].shape != tensors[1].shape and op.step > 1:
            old, new = (it.shape for it in tensors)
            resizes = Mention(
                op.place, f"changes a parameter's shape from {old} to {new}, after earlier steps"
            )
            blame = Blame("user", "the optimizer's state still has the parameter's old shape")
            yield from searched(case, blame, first=[resizes])
            return
