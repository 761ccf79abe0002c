from collections.abc import Iterator

from shapebisect.explain.case import Case, place_of
from shapebisect.explain.diagnosis import Diagnosis, cause
from shapebisect.explain.variants import passing
from shapebisect.model.report import Blame


@cause("loss-not-scalar")
def loss_not_scalar(case: Case) -> Iterator[Diagnosis]:
    """`backward()` is called on a loss of more than one number.

    Example:
        loss = (nn.Linear(3, 1)(torch.randn(6, 3)) - 1) ** 2
        loss.backward()

    Silent on:
        torch.ones(3).sum().backward()
    """
    raiser = case.raiser
    if raiser is None or raiser.role != "backward" or not case.symptoms.needs_scalar:
        return
    blame = Blame("user", "backward needs one number, and is given several")
    for loss in case.graph.tensors(raiser.inputs[:1]):
        says = f"makes {case.name(loss, 'the loss')}, of shape {loss.shape}. Suggestion: take its mean"
        maker = case.graph.makers.get(loss.id)
        spot = case.code.expression(maker.place) if maker and not maker.by_library else None
        edit = spot.become(f"{spot.atom}.mean()", "the loss is the mean over its elements") if spot else None
        yield Diagnosis(place_of(loss), says, blame, edit=edit, passing=passing(case, "mean"))
