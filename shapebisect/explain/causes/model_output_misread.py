import ast
from collections.abc import Iterator

from shapebisect.explain.case import Case
from shapebisect.explain.diagnosis import Diagnosis, cause
from shapebisect.explain.spots import Spot
from shapebisect.facts.origins.bindings import Bindings
from shapebisect.model.report import Blame
from shapebisect.model.variables import Names

_FIELDS = ("logits", "last_hidden_state", "pooler_output")
_BLAME = Blame("user", "a transformers model gives an object with named fields")


@cause("model-output-misread")
def model_output_misread(case: Case) -> Iterator[Diagnosis]:
    """A transformers model's output is taken for a tensor or a tuple, or has no `loss` for lack of labels.

    Example:
        from transformers import BertConfig, BertForSequenceClassification
        model = BertForSequenceClassification(BertConfig(hidden_size=12, num_hidden_layers=0, vocab_size=9))
        outputs = model(torch.ones(3, 5).long())
        F.cross_entropy(outputs, torch.tensor([0, 1, 0]))

    Silent on:
        outputs = {"scores": torch.ones(3, 2)}
        F.cross_entropy(outputs, torch.tensor([0, 1, 0]))
    """
    statement = case.code.statement(case.raised_at)
    if statement is None:
        return
    held = case.names_at()
    for name in statement.find(ast.Name):
        value = held.get(name.node.id)
        field = next((it for it in _FIELDS if isinstance(value, dict) and it in value), None)
        if field and case.symptoms.names_a_model_output and not _is_taken_apart(name):
            edit = name.become(f"{name.text}.{field}", f"its `{field}` is used")
            yield Diagnosis(
                name.place, f"`{name.text}` is no tensor, and holds one as `{field}`", _BLAME, edit=edit
            )
        elif (
            case.symptoms.names_type("str") and (setter := _setter(name)) and _unpacks_an_output(case, setter)
        ):
            call = setter.part(setter.node.value)
            says = f"unpacks the names of the output's fields, so `{name.text}` is a string"
            edit = call.with_keyword("return_dict", "False", "the model gives a tuple")
            yield Diagnosis(
                setter.place, says, _BLAME, edit=edit if isinstance(call.node, ast.Call) else None
            )
    if case.symptoms.mentions_none:
        yield from _without_labels(statement, held)


def _is_taken_apart(name: Spot[ast.Name]) -> bool:
    """`outputs.logits` is right, and `outputs.argmax()` is not."""
    holder = name.index.parent[name.node]
    return isinstance(holder, ast.Subscript) or getattr(holder, "attr", "") in (*_FIELDS, "loss")


def _unpacks_an_output(case: Case, setter: Spot[ast.Assign]) -> bool:
    calls = (
        it for it in case.trace.variables.calls if it.stack and case.code.statement(it.stack[0]) == setter
    )
    gives_fields = any(isinstance(it.result, dict) and it.result.keys() & _FIELDS for it in calls)
    return gives_fields and isinstance(setter.node.targets[0], ast.Tuple)


def _setter(name: Spot[ast.Name]) -> Spot[ast.Assign] | None:
    above, _ = Bindings(name.index).reaching(name.node.id, name.scope.node, name.statement.node)
    return next((name.part(it.statement) for it in above if isinstance(it.statement, ast.Assign)), None)


def _without_labels(failing: Spot[ast.stmt], held: Names) -> Iterator[Diagnosis]:
    setters = [
        it for name in failing.find(ast.Name) if held.get(name.text, 0) is None and (it := _setter(name))
    ]
    for read in (
        it for line in (failing, *setters) for it in line.find(ast.Attribute) if it.node.attr == "loss"
    ):
        owner = read.node.value
        output = held.get(owner.id) if isinstance(owner, ast.Name) else None
        if (
            isinstance(owner, ast.Name)
            and isinstance(output, dict)
            and "logits" in output
            and "loss" not in output
        ):
            called = _setter(read.part(owner)) or read
            says = "the model computes a loss only when it is given `labels=`"
            yield Diagnosis(called.place, says, Blame("user", "the model is given no labels"))
