from collections.abc import Iterator

from shapebisect.explain.case import Case, place_of
from shapebisect.explain.diagnosis import Diagnosis, cause
from shapebisect.explain.variants import passing
from shapebisect.model.graph import Op
from shapebisect.model.report import Blame

_BLAME = Blame("user", "no weight that the loss depends on is set to train")


@cause("weights-frozen")
def weights_frozen(case: Case) -> Iterator[Diagnosis]:
    """Every weight is frozen, as when PEFT loads an adapter without `is_trainable`.

    Example:
        model = nn.Linear(3, 2)
        for weight in model.parameters():
            weight.requires_grad = False
        model(torch.randn(4, 3)).sum().backward()

    Silent on:
        nn.Linear(3, 2)(torch.randn(4, 3)).argmax(1).float().sum().backward()
    """
    graph, raiser = case.graph, case.raiser
    if raiser is None or raiser.role != "backward" or not case.symptoms.has_no_graph:
        return
    ops = [graph.by_id[it] for it in sorted(graph.ancestors([raiser]))]
    before_freezing = graph.ancestors([op for op in ops if _freezes(op)])  # such as its initialisation
    read = [value for op in ops if op.id not in before_freezing for value in graph.reads(op)]
    weights = [it for it in read if it.owner or it.path]
    if not weights or any(it.requires_grad for it in read):
        return
    frozen = "every weight that the loss depends on is frozen"
    # Matched by shape, since a weight gets a new identity when its layer is first called.
    shapes = {it.shape for it in weights}
    freezes = [op for op in graph.ops if _freezes(op) and graph.values[op.inputs[0]].shape in shapes]
    places = [op.place for op in reversed(freezes) if op.place]
    variant = passing(case, "graph", "grad")
    for call in case.code.calls("from_pretrained", "load_adapter"):
        if "Peft" in call.text.partition("(")[0] and call.keyword("is_trainable") is None:
            says = f"{frozen}: PEFT loads an adapter for inference, unless it is given `is_trainable=True`"
            edit = call.with_keyword("is_trainable", "True", "the adapter's weights go on training")
            yield Diagnosis(call.place, says, _BLAME, edit=edit, passing=variant)
    for place in list(dict.fromkeys(places))[:2]:
        yield Diagnosis(place, f"turns `requires_grad` off, and {frozen}", _BLAME, passing=variant)
    if not places:
        last = weights[-1]
        yield Diagnosis(
            place_of(last), f"makes {case.name(last, 'a weight')}; {frozen}", _BLAME, passing=variant
        )


def _freezes(op: Op) -> bool:
    return op.name.startswith("requires_grad") and any(node is False for node in op.nodes)
