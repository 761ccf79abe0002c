import ast
from collections.abc import Iterator

from shapebisect.explain.case import Case
from shapebisect.explain.diagnosis import Diagnosis, cause
from shapebisect.model.report import Blame

_DICTS = ("collections.OrderedDict", "dict")


@cause("state-dict-as-model")
def state_dict_as_model(case: Case) -> Iterator[Diagnosis]:
    """What `torch.load` gives is used as a model, and the file holds only weights.

    Example:
        torch.save(nn.Linear(3, 2).state_dict(), "weights.pt")
        model = torch.load("weights.pt")
        model.eval()

    Silent on:
        settings = {"width": 3}
        settings.eval()
    """
    statement, symptoms = case.code.statement(case.raised_at), case.symptoms
    if statement is None or not {symptoms.object_without_attribute, symptoms.uncallable_type} & {*_DICTS}:
        return
    used = {it.text for it in (*statement.find(ast.Name), *statement.find(ast.Attribute))}
    for load in (it for it in case.code.calls("load") if it.text.startswith("torch.load(")):
        setter = load.statement.node
        names = {load.part(it).text for it in getattr(setter, "targets", ())}
        if setter is statement.node or names & used:
            says = (
                "gives a dict of weights. Suggestion: build the model, and hand them to its `load_state_dict`"
            )
            yield Diagnosis(load.place, says, Blame("user", "the file holds a state dict, and no model"))
            return
