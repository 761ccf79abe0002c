from collections.abc import Iterator

from shapebisect.explain.case import Case, place_of
from shapebisect.explain.diagnosis import Diagnosis, cause
from shapebisect.model.argument import refs
from shapebisect.model.report import Blame


@cause("input-unused")
def input_unused(case: Case) -> Iterator[Diagnosis]:
    """`autograd.grad` is asked for the gradient by a tensor that the output was not computed from.

    Example:
        points = torch.rand(9, 3, requires_grad=True)
        field = points.sin().sum()
        time = points[:, 2]
        torch.autograd.grad(field, [points, time])

    Silent on:
        points = torch.rand(9, 3, requires_grad=True)
        torch.autograd.grad(points.sin(), points)
    """
    graph, raiser = case.graph, case.raiser
    if raiser is None or not case.symptoms.input_unused:
        return
    given = (*raiser.args, raiser.keyword("outputs"), raiser.keyword("inputs"))
    outputs, inputs = [graph.tensors(refs(arg)) for arg in given if refs(arg)][:2] or ([], [])
    makers = [graph.makers[it.id] for it in outputs if it.id in graph.makers]
    used = {it.id for number in graph.ancestors(makers) for it in graph.reads(graph.by_id[number])}
    blame = Blame("user", "the gradient is asked for by a tensor that the output does not depend on")
    for value in inputs:
        if makers and value.id not in used:
            output, name = case.name(outputs[0], "the output"), case.name(value)
            yield Diagnosis(place_of(value), f"makes {name}, but {output} is not computed from it", blame)
