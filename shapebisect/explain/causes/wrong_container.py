import ast
from collections.abc import Iterator

from shapebisect.explain.case import Case
from shapebisect.explain.diagnosis import Diagnosis, cause
from shapebisect.explain.spots import Spot
from shapebisect.model.edit import Edit
from shapebisect.model.report import Blame

_FROM_DATA = ("tensor", "as_tensor", "from_numpy", "Tensor", "FloatTensor", "LongTensor")


@cause("wrong-container")
def wrong_container(case: Case) -> Iterator[Diagnosis]:
    """A tensor, a dataset or a `Sequential` is made from a list or an array that it cannot take as it is.

    Example:
        rows = [torch.randn(4) for _ in range(3)]
        torch.tensor(rows)

    Silent on:
        torch.tensor([[1, 2], [3]])
    """
    call = case.code.call(case.raised_at)
    if call is None or not call.node.args or any(isinstance(it, ast.Starred) for it in call.node.args):
        return
    if found := _mended(case, call, call.part(call.node.args[0])):
        says, edit = found
        yield Diagnosis(
            call.place, says, Blame("user", f"`{call.callee}` rejects what your code gives it"), edit=edit
        )


def _mended(case: Case, call: Spot[ast.Call], given: Spot[ast.expr]) -> tuple[str, Edit | None] | None:
    symptoms, is_alone = case.symptoms, len(call.node.args) == 1 and not call.node.keywords
    if call.callee == "Sequential" and symptoms.list_given_for_module and is_alone:
        return "takes its layers one by one, and not in a list", given.become(
            f"*{given.atom}", "they are unpacked"
        )
    if call.callee == "TensorDataset" and symptoms.uncallable_type == "int":
        splices = [(it, f"torch.as_tensor({call.part(it).text})") for it in call.node.args]
        edit = call.index.edit(call.place.source_key, splices, "the arrays become tensors")
        return "takes tensors, and is given a NumPy array, whose `size` is a number", edit
    can_stack = call.text.startswith("torch.") and len({it.shape for it in case.operands}) == 1
    if call.callee in ("mean", "sum", "std", "max", "min") and symptoms.names_type("list") and can_stack:
        stacked = given.become(f"torch.stack({given.text})", "the tensors are stacked")
        return "is given a list of tensors, and takes one tensor", stacked
    if call.callee not in _FROM_DATA:
        return None
    if symptoms.tensor_taken_for_number and len(case.operands) > 1:
        stacked = call.become(f"torch.stack({given.text})", "the tensors are stacked")
        return (
            "is given a list of tensors, and takes only numbers",
            stacked if can_stack and is_alone else None,
        )
    if symptoms.strides_are_negative:
        says = "is given an array that was reversed, as by `[::-1]` or `flip`, which no tensor can share"
        return says, given.become(f"{given.atom}.copy()", "the array is copied")
    if symptoms.holds_objects:
        says = "is given an array of objects, as a table gives whose columns are of mixed types or hold text"
        return says, given.become(f'{given.atom}.astype("float32")', "every column is read as a number")
    return None
