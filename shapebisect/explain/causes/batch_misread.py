import ast
from collections.abc import Iterator

from shapebisect.explain.case import Case
from shapebisect.explain.conflict.accounts import conflict_in
from shapebisect.explain.diagnosis import Diagnosis, cause
from shapebisect.explain.spots import Spot
from shapebisect.model.argument import Ref
from shapebisect.model.report import Blame
from shapebisect.model.variables import Held

_BLAME = Blame("user", "your loop takes its items for something that they are not")


@cause("batch-misread", turn="conflict")
def batch_misread(case: Case) -> Iterator[Diagnosis]:
    """A loop's variable is no tensor: it is the count of `enumerate`, a dict's key, or a list of one tensor.

    Example:
        loader = torch.utils.data.DataLoader(torch.utils.data.TensorDataset(torch.rand(8, 3)), batch_size=4)
        for batch in loader:
            nn.Linear(3, 2)(batch)

    Silent on:
        for batch in torch.rand(2, 4, 3):
            nn.Linear(5, 2)(batch)
    """
    statement = case.code.statement(case.raised_at)
    if statement is None or conflict_in(case):
        return
    if isinstance(statement.node, ast.For) and case.symptoms.unpacking_failed:
        yield from _without_enumerate(statement.part(statement.node))
        return
    held = case.names_at()
    read = {it.node.id for it in statement.find(ast.Name)}
    for loop in statement.around(ast.For):
        for name in (it for it in loop.part(loop.node.target).find(ast.Name) if it.node.id in read):
            value = held.get(name.node.id)
            if value is not None and case.symptoms.names_type(type(value).__name__):
                yield from _misread(case, loop, name, value)


def _without_enumerate(loop: Spot[ast.For]) -> Iterator[Diagnosis]:
    items, source = getattr(loop.node.target, "elts", ()), loop.part(loop.node.iter)
    if [type(it) for it in items] == [ast.Name, ast.Tuple] and not isinstance(source.node, ast.Call):
        edit = source.become(f"enumerate({source.text})", "the batches are counted")
        yield Diagnosis(
            loop.place, "unpacks a count and a batch, and is given only the batch", _BLAME, edit=edit
        )


def _misread(case: Case, loop: Spot[ast.For], name: Spot[ast.Name], value: Held) -> Iterator[Diagnosis]:
    target, source = loop.part(loop.node.target), loop.part(loop.node.iter)
    item = next((it.batch.item for it in case.graph.values.values() if it.batch and it.batch.item), None)
    is_unpacked = name.node is not target.node
    if isinstance(value, int) and source.callee == "enumerate" and is_unpacked:
        edit = target.become(f"_, ({target.text})", "the count is set aside")
        yield Diagnosis(loop.place, f"`{name.text}` is the count that `enumerate` gives", _BLAME, edit=edit)
    elif isinstance(value, str) and is_unpacked:
        says = f"`{name.text}` is the string {value!r}. To unpack a dict gives its keys, and not its values"
        yield Diagnosis(loop.place, says, _BLAME)
    elif isinstance(value, list) and len(value) == 1 and not is_unpacked:
        edit = target.become(f"({name.text},)", "the one tensor is taken out of its list")
        yield Diagnosis(loop.place, f"`{name.text}` is a list that holds one tensor", _BLAME, edit=edit)
    elif isinstance(value, list) and is_unpacked and all(isinstance(it, Ref) for it in value) and item:
        says = f"a Python list in an item makes `{name.text}` a list of tensors. Suggestion: `torch.tensor`"
        yield Diagnosis(item, says, Blame("user", "a list does not collate to one tensor"))
    elif isinstance(value, tuple | list) and value and all(isinstance(it, str) for it in value):
        says = f"`{name.text}` holds strings, such as {value[0]!r}. Suggestion: give the class's number"
        yield Diagnosis(item or loop.place, says, Blame("user", "strings do not collate to a tensor"))
