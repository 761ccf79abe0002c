import ast
from collections.abc import Iterator

from shapebisect.explain.case import Case
from shapebisect.explain.diagnosis import Diagnosis, cause
from shapebisect.model.report import Blame


@cause("layers-not-registered")
def layers_not_registered(case: Case) -> Iterator[Diagnosis]:
    """A model has no parameters, because it keeps its layers in a plain list or dict.

    Example:
        class Stack(nn.Module):
            def __init__(self):
                super().__init__()
                self.layers = [nn.Linear(4, 4) for _ in range(3)]
        torch.optim.SGD(Stack().parameters(), lr=0.1)

    Silent on:
        torch.optim.SGD(nn.ReLU().parameters(), lr=0.1)
    """
    if not case.symptoms.has_no_parameters:
        return
    blame = Blame("user", "the optimizer is given no parameters")
    for statement in case.code.find(ast.Assign, "nn."):
        target, value = statement.part(statement.node.targets[0]).text, statement.part(statement.node.value)
        is_dict = isinstance(value.node, ast.Dict | ast.DictComp)
        owner = next(statement.around(ast.ClassDef), None)
        if owner is None or not target.startswith("self."):
            continue
        if not is_dict and not isinstance(value.node, ast.List | ast.ListComp):
            continue
        appends = [it for it in owner.find(ast.Call) if it.text.startswith(f"{target}.append(")]
        built = [
            call.callee for it in (value, *appends) for call in it.find(ast.Call) if call.callee[:1].isupper()
        ]
        if built:
            kind = "dict" if is_dict else "list"
            holder = ("Parameter" if "Parameter" in built else "Module") + kind.title()
            says = f"`{target}` is a plain {kind}, so `parameters()` does not look in it"
            edit = value.become(f"nn.{holder}({value.text})", "what it holds is trained, moved and saved")
            yield Diagnosis(
                statement.place, f"{says}. Suggestion: `nn.{holder}`", blame, "guessed", edit=edit
            )
