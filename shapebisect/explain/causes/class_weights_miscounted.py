from collections.abc import Iterator

from shapebisect.explain.case import Case, place_of
from shapebisect.explain.conflict.accounts import conflict_in
from shapebisect.explain.conflict.inquiry import inquire
from shapebisect.explain.diagnosis import Diagnosis, Mention, cause
from shapebisect.explain.upstream import entry_of


@cause("class-weights-miscounted", turn="conflict")
def class_weights_miscounted(case: Case) -> Iterator[Diagnosis]:
    """A loss has weights for other classes than the model scores, as when some never occur in the labels.

    Example:
        import numpy as np
        labels = np.array([0, 1, 3, 3, 1, 0, 4, 4])
        weights = torch.tensor(1 / np.unique(labels, return_counts=True)[1]).float()
        criterion = nn.CrossEntropyLoss(weight=weights)
        criterion(torch.eye(8)[:, :5], torch.from_numpy(labels))

    Silent on:
        nn.CrossEntropyLoss(weight=torch.ones(5))(torch.ones(8, 5), torch.zeros(7).long())
    """
    if case.fault is None or not case.symptoms.class_weights_differ or conflict_in(case) not in ("size", ""):
        return
    inquiry, graph = case.once(inquire), case.graph
    build = graph.build_of(case.fault)
    given = [it for it in graph.tensors(build.inputs if build else ()) if len(it.shape or ()) == 1]
    if inquiry is None or not given or not case.operands:
        return
    weights, scores = given[0], case.operands[0]
    says = f"makes {weights.numel} class weights, and the scores have shape {scores.shape}"
    first = entry_of(graph, weights, lambda it: it.shape == weights.shape)
    also = (Mention(build.place if build else None, "gives them to the loss"),)
    yield Diagnosis(place_of(first) or place_of(weights), says, inquiry.blame, also=also)
