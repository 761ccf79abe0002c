import ast
from collections.abc import Iterator
from dataclasses import replace

from shapebisect.explain.case import Case
from shapebisect.explain.diagnosis import Diagnosis, cause
from shapebisect.explain.spots import Spot
from shapebisect.facts.symptoms import ShapeClash
from shapebisect.model.report import Blame

_BLAME = Blame("user", "the model is built with other sizes than the one that was saved")


@cause("state-dict-shapes")
def state_dict_shapes(case: Case) -> Iterator[Diagnosis]:
    """A state dict holds a weight of another shape than the model's.

    Example:
        saved = nn.ModuleDict({"body": nn.Linear(3, 8), "head": nn.Linear(8, 10)}).state_dict()
        model = nn.ModuleDict({"body": nn.Linear(3, 8), "head": nn.Linear(8, 4)})
        saved = {key: value for key, value in saved.items() if not key.startswith("fc.")}
        model.load_state_dict(saved, strict=False)

    Silent on:
        nn.Linear(3, 2).load_state_dict({})
    """
    clashes = case.symptoms.shape_clashes
    if not clashes:
        return
    findings = tuple(
        f"`{it.key}` has shape {list(it.saved)} in the state dict, and {list(it.built)} in the model."
        for it in clashes[:3]
    )
    loads = Diagnosis(case.raised_at, f"loads `{clashes[0].key}`, whose shape does not fit", _BLAME)
    for diagnosis in (*_filters(case, clashes), *_constructors(case, clashes), loads):
        yield replace(diagnosis, findings=findings)


def _filters(case: Case, clashes: list[ShapeClash]) -> Iterator[Diagnosis]:
    """A filter that is meant to leave out a layer, and lets this one through."""
    layers = {it.key.rpartition(".")[0] for it in clashes}
    if len(layers) != 1:
        return
    layer = layers.pop()
    for table in case.code.find(ast.DictComp, ".items()"):
        for test in (table.part(it) for loop in table.node.generators for it in loop.ifs):
            words = [it for it in test.find(ast.Constant) if isinstance(it.node.value, str)]
            word = str(words[0].node.value) if len(words) == 1 else ""
            if word and "not " in test.text and word.rstrip(".") not in layer:
                right = layer + "." if word.endswith(".") else layer
                says = f"leaves out the keys with {word!r}, but the layer that does not fit is {right!r}"
                edit = words[0].become(
                    words[0].text.replace(word, right), f"`{layer}` is not loaded, and starts anew"
                )
                yield Diagnosis(
                    words[0].place,
                    says,
                    Blame("user", "your filter misses the layer that differs"),
                    edit=edit,
                )


def _constructors(case: Case, clashes: list[ShapeClash]) -> Iterator[Diagnosis]:
    """The call that builds the model, with the number that it is given if that is the size at odds."""
    pairs = {pair for it in clashes for pair in zip(it.built, it.saved, strict=False) if pair[0] != pair[1]}
    sizes = dict(pairs)
    calls = case.code.calls(case.symptoms.loading_into)
    for call in reversed(calls):
        numbers = [
            it for it in call.find(ast.Constant) if it.node.value in sizes and type(it.node.value) is int
        ]
        for number in numbers[:1]:
            built = int(number.text)
            says = f"builds the model with {built:,}, where the one that was saved had {sizes[built]:,}"
            edit = number.become(str(sizes[built]), "the model has the size of the one that was saved")
            yield Diagnosis(number.place, says, _BLAME, edit=edit)
        if not numbers and (len(calls) == 1 or _makes_what_loads(case, call)):
            yield Diagnosis(
                call.place, f"builds a `{call.callee}`, the class that the state dict does not fit", _BLAME
            )


def _makes_what_loads(case: Case, call: Spot[ast.Call]) -> bool:
    loads = case.code.call(case.raised_at)
    names = [call.part(it).text for it in getattr(call.statement.node, "targets", ())]
    return loads is not None and loads.receiver is not None and loads.receiver.text in names
