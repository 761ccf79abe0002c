from collections.abc import Iterator

from shapebisect.explain.case import Case, place_of
from shapebisect.explain.diagnosis import Diagnosis, Mention, cause
from shapebisect.explain.mentions import where_it_fails
from shapebisect.explain.upstream import feeding
from shapebisect.explain.variants import passing
from shapebisect.model.report import Blame
from shapebisect.model.value import is_inexact


@cause("loss-without-graph", turn="fallback")
def loss_without_graph(case: Case) -> Iterator[Diagnosis]:
    """Backward or `autograd.grad` is asked of a tensor that was made from nothing that requires grad.

    Example:
        weight = torch.randn(3)
        loss = (weight * torch.ones(3)).sum()
        loss.backward()

    Silent on:
        (torch.randn(3, requires_grad=True) * 2).backward()
    """
    raiser = case.raiser
    if not case.symptoms.has_no_graph or case.raised_by_user or case.in_backward:
        return
    blame = Blame("user", "nothing that this tensor was computed from requires grad")
    lines = []
    if raiser is not None:
        for value in feeding(case.graph, raiser):
            maker = case.graph.makers.get(value.id)
            is_start = maker is None or not maker.inputs
            if is_start and value.name and is_inexact(value.dtype) and not value.batch:
                lines.append(Mention(place_of(value), f"makes `{value.name}`, which does not require grad"))
    first, *others = lines[:3] or [where_it_fails(case)]
    yield Diagnosis(*first, blame, "guessed", tuple(others), passing=passing(case, "grad"))
