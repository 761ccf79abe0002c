import ast
from collections.abc import Iterator
from difflib import get_close_matches

from shapebisect.explain.case import Case
from shapebisect.explain.diagnosis import Diagnosis, cause
from shapebisect.explain.spots import Spot
from shapebisect.facts.source import is_misspelled_constructor, span_of
from shapebisect.model.report import Blame


@cause("module-misbuilt")
def module_misbuilt(case: Case) -> Iterator[Diagnosis]:
    """A subclass of `nn.Module` does not call `super().__init__()`, or has no `__init__` or `forward`.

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
    yield from _misspelled_constructor(case)


def _misspelled_constructor(case: Case) -> Iterator[Diagnosis]:
    """A method such as `__int__` or `_init_` is never run, so the module has no layers."""
    symptoms = case.symptoms
    for kind in case.code.find(ast.ClassDef, "Module"):
        methods = {it.node.name: it for it in kind.find(ast.FunctionDef)}
        is_meant = symptoms.has_no_parameters or kind.node.name in symptoms.headline
        if "__init__" in methods or not is_meant:
            continue
        for name in filter(is_misspelled_constructor, methods):
            yield _respelled(methods[name], "__init__", Blame("user", "your module has no `__init__`"))


def _respelled(method: Spot[ast.FunctionDef], right: str, blame: Blame) -> Diagnosis:
    name, start = method.node.name, span_of(method.node).start
    header = start._replace(end_column=start.column + len(f"def {name}"))
    edit = method.index.edit(method.place.source_key, [(header, f"def {right}")], "the method is run")
    return Diagnosis(method.place, f"the method is spelled `{name}`, and must be `{right}`", blame, edit=edit)


def _without_forward(kind: Spot[ast.ClassDef]) -> Diagnosis:
    blame = Blame("user", "your module has no `forward`")
    methods = {it.node.name: it for it in kind.find(ast.FunctionDef)}
    if "forward" in methods:
        says = "`forward` is indented too far, and so is no method of the class"
        return Diagnosis(methods["forward"].place, says, blame)
    for name in get_close_matches("forward", methods, 1):
        return _respelled(methods[name], "forward", blame)
    return Diagnosis(kind.place, f"`{kind.node.name}` defines no `forward`", blame)
