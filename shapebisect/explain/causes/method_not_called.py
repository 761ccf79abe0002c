import ast
from collections.abc import Iterator

from shapebisect.explain.case import Case
from shapebisect.explain.diagnosis import Diagnosis, cause
from shapebisect.facts.origins.bindings import Bindings
from shapebisect.facts.origins.written import sources_of
from shapebisect.model.report import Blame

_METHODS = {
    *("parameters", "named_parameters", "children", "modules", "state_dict", "eval", "train", "cuda", "cpu"),
    *("size", "dim", "numel", "item", "tolist", "numpy", "detach", "clone", "contiguous", "flatten"),
    *("float", "double", "half", "long", "squeeze", "mean", "sum", "items", "keys", "values"),
}
"""Of modules, tensors and dicts: those that take no argument, so that the parentheses are easily left off."""
_PACKAGES = ("torch", "np", "numpy")


@cause("method-not-called")
def method_not_called(case: Case) -> Iterator[Diagnosis]:
    """A method is used without its parentheses, as in `Adam(model.parameters)` or `x.size[0]`.

    Example:
        x = torch.ones(4, 2, 3).float
        nn.Linear(3, 5)(x)

    Silent on:
        def features():
            return torch.ones(4, 3)
        features.shape
    """
    statement = case.code.statement(case.raised_at)
    if statement is None or not any(map(case.symptoms.names_type, ("method", "builtin_function_or_method"))):
        return
    index = case.code.index
    failing = case.code.expression(case.raised_at) or statement
    sources = sources_of(failing.node, Bindings(index))
    for node in (it for source in sources if isinstance(source, ast.expr) for it in ast.walk(source)):
        if not isinstance(node, ast.Attribute) or node.attr not in _METHODS:
            continue
        if (
            getattr(index.parent[node], "func", None) is not node
            and index.text_of(node.value) not in _PACKAGES
        ):
            method = statement.part(node)
            yield Diagnosis(
                method.place,
                f"`{node.attr}` is a method, and is not called",
                Blame("user", "a method stands where its result belongs"),
                edit=method.become(f"{method.text}()", f"`{node.attr}` is called"),
            )
            return
