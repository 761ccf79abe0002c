import ast
from collections.abc import Iterator
from difflib import get_close_matches

from shapebisect.explain.case import Case
from shapebisect.explain.diagnosis import Diagnosis, cause
from shapebisect.explain.spots import Spot
from shapebisect.facts.source import span_of
from shapebisect.model.report import Blame


@cause("module-misbuilt")
def module_misbuilt(case: Case) -> Iterator[Diagnosis]:
    """A subclass of `nn.Module` does not call `super().__init__()`, or has no `forward`.

    Example:
        class Net(nn.Module):
            def __init__(self):
                self.head = nn.Linear(3, 2)
        Net()

    Silent on:
        nn.ModuleList([nn.ReLU()])(torch.ones(3))
    """
    statement = case.code.statement(case.raised_at)
    if case.symptoms.module_not_initialised and statement is not None:
        for function in [*statement.around(ast.FunctionDef)][:1]:
            first = function.part(function.node.body[1 if ast.get_docstring(function.node) else 0])
            edit = first.become_lines(["super().__init__()", first.text], "the module is set up first")
            blame = Blame("user", "your module holds a layer before it is set up")
            yield Diagnosis(first.place, "`super().__init__()` must come before this", blame, edit=edit)
    if name := case.symptoms.class_without_forward:
        for kind in (it for it in case.code.find(ast.ClassDef, name) if it.node.name == name):
            yield _without_forward(kind)


def _without_forward(kind: Spot[ast.ClassDef]) -> Diagnosis:
    blame = Blame("user", "your module has no `forward`")
    methods = {it.node.name: it for it in kind.find(ast.FunctionDef)}
    if "forward" in methods:
        says = "`forward` is indented too far, and so is no method of the class"
        return Diagnosis(methods["forward"].place, says, blame)
    for name in get_close_matches("forward", methods, 1):
        method = methods[name]
        start = span_of(method.node).start
        header = start._replace(end_column=start.column + len(f"def {name}"))
        edit = method.index.edit(
            method.place.source_key, [(header, "def forward")], "a call runs this method"
        )
        return Diagnosis(
            method.place, f"the method is spelled `{name}`, and must be `forward`", blame, edit=edit
        )
    return Diagnosis(kind.place, f"`{kind.node.name}` defines no `forward`", blame)
