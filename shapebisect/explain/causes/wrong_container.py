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
    """A call is given the right data in the wrong form: a list, an array, a dict or a path.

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
    if call.callee == "load_state_dict" and symptoms.path_given_for_state:
        return "is given a path, and takes what the file holds", given.become(
            f"torch.load({given.text})", "it is read"
        )
    if is_alone and _gives_a_model_its_inputs_as_one(case):
        says = "gives the model all its inputs as `input_ids`"
        return says, given.become(f"**{given.atom}", "each goes to the keyword of its name")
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


def _gives_a_model_its_inputs_as_one(case: Case) -> bool:
    running = [
        call
        for call in case.trace.variables.calls
        if not call.end and call.stack[:1] == case.failure.stack[:1]
    ]
    given = running[0].args if running else None
    is_a_dict = (
        isinstance(given, tuple)
        and len(given) == 1
        and isinstance(given[0], dict)
        and "input_ids" in given[0]
    )
    return is_a_dict and case.traceback.passes_through("transformers")
