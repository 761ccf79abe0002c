import ast
from collections.abc import Iterator

from shapebisect.explain.case import Case
from shapebisect.explain.diagnosis import Diagnosis, Mention, cause
from shapebisect.model.report import Blame

_FOR_LOGITS = {"BCELoss": "BCEWithLogitsLoss", "binary_cross_entropy": "binary_cross_entropy_with_logits"}


@cause("logits-given-to-bce")
def logits_given_to_bce(case: Case) -> Iterator[Diagnosis]:
    """The output of a layer goes into `BCELoss` with no sigmoid between them.

    Example:
        head, criterion = nn.Linear(3, 1, bias=False), nn.BCELoss()
        nn.init.ones_(head.weight)
        criterion(head(torch.arange(-45.0, 45).view(30, 3)), torch.ones(30, 1))

    Silent on:
        F.binary_cross_entropy(torch.randn(4).sigmoid(), torch.full((4,), 2.0))
    """
    fault, graph = case.fault, case.graph
    if fault is None or not case.operands or not case.symptoms.is_about_nan:
        return
    scores, loss = case.operands[0], graph.build_of(fault) or fault
    if scores.range is None or not (scores.range.low < 0 or scores.range.high > 1):
        return
    maker = graph.makers.get(scores.id)
    while maker is not None and graph.short_title(maker) in ("squeeze", "view", "reshape", "flatten"):
        maker = graph.makers.get(maker.inputs[0])
    call = case.code.call(loss.place)
    if call is None or call.callee not in _FOR_LOGITS or maker is None or maker.role != "layer":
        return
    if not graph.short_title(maker).startswith(("Linear", "Conv")):
        return
    function = call.part(call.node.func)
    instead = _FOR_LOGITS[call.callee]
    says = (
        f"`{call.callee}` takes probabilities, and is given numbers from {scores.range.low:.3g} to "
        f"{scores.range.high:.3g}. `{instead}` applies the sigmoid itself"
    )
    edit = function.become(function.text.removesuffix(call.callee) + instead, "the loss takes logits")
    yield Diagnosis(
        call.place,
        says,
        Blame("user", "the loss is given logits, and takes probabilities"),
        also=(Mention(maker.place, f"{case.called(maker)} makes them, and no sigmoid follows"),),
        edit=edit if isinstance(function.node, ast.Attribute) else None,
    )
