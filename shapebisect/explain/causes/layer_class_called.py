import ast
import re
from collections.abc import Iterator

from shapebisect.explain.case import Case
from shapebisect.explain.diagnosis import Diagnosis, cause
from shapebisect.explain.spots import Spot
from shapebisect.model.report import Blame

_LAYER_CLASS = re.compile(r"(torch\.)?nn\.[A-Z]\w+")
_TAKES_NO_SIZE = re.compile(r"\w*(LU|Tanh|Sigmoid|Softmax|Softplus|Flatten)")
_BLAME = Blame("user", "a class stands where a layer belongs")


@cause("layer-class-called")
def layer_class_called(case: Case) -> Iterator[Diagnosis]:
    """The class of a layer or a loss is used as the layer itself: `nn.ReLU(x)`, or `criterion = nn.MSELoss`.

    Example:
        criterion = nn.CrossEntropyLoss
        criterion(torch.randn(7, 4), torch.zeros(7).long())

    Silent on:
        criterion = nn.CrossEntropyLoss()
        criterion(torch.randn(7, 4), torch.zeros(6).long())
    """
    statement = case.code.statement(case.raised_at)
    if case.failure.kind != "exception" or statement is None:
        return
    for kind in _classes_at_fault(case, statement):
        says = f"`{kind.text}` is a class. `{kind.text}()` builds the layer, and that takes the tensors"
        yield Diagnosis(
            kind.place, says, _BLAME, edit=kind.become(f"{kind.text}()", "the layer is built first")
        )
        return


def _classes_at_fault(case: Case, failing: Spot[ast.stmt]) -> Iterator[Spot[ast.Attribute]]:
    classes = [it for it in case.code.find(ast.Attribute, "nn.") if _LAYER_CLASS.fullmatch(it.text)]
    call = case.code.call(case.raised_at)
    for kind in classes:
        holder, statement = kind.index.parent[kind.node], kind.statement.node
        is_called = isinstance(holder, ast.Call) and holder.func is kind.node
        if case.symptoms.class_given_for_module == kind.callee and not is_called:
            if statement is failing.node:
                yield kind
        elif call is not None and case.symptoms.tensor_taken_for_truth and "Loss" in kind.callee:
            # A loss takes its second argument for `size_average`.
            names = [kind.part(it).text for it in holder.targets] if isinstance(holder, ast.Assign) else []
            if holder is call.node or call.part(call.node.func).text in names:
                yield kind
        elif is_called and case.symptoms.names_type(kind.callee) and _is_given_a_tensor(kind, failing):
            yield kind


def _is_given_a_tensor(kind: Spot[ast.Attribute], failing: Spot[ast.stmt]) -> bool:
    """It is built where tensors are computed, from something that is no literal."""
    if not _TAKES_NO_SIZE.fullmatch(kind.callee):
        return False
    call = next(kind.around(ast.Call)).node
    in_forward = kind.scope == failing.scope or getattr(kind.scope.node, "name", "") == "forward"
    is_built_there = getattr(kind.scope.node, "name", "") == "__init__"
    return in_forward and not is_built_there and [type(it) is ast.Constant for it in call.args] == [False]
