import ast
from collections.abc import Iterator

from shapebisect.explain.case import Case
from shapebisect.explain.diagnosis import Diagnosis, cause
from shapebisect.model.report import Blame


@cause("split-miscounted")
def split_miscounted(case: Case) -> Iterator[Diagnosis]:
    """The parts of a `random_split` do not add up to the dataset, as when each is rounded down.

    Example:
        data = list(range(53))
        most, rest = int(0.8 * len(data)), int(0.2 * len(data))
        torch.utils.data.random_split(data, [most, rest])

    Silent on:
        torch.utils.data.random_split(range(5), 2)
    """
    call = case.code.call(case.raised_at)
    if call is None or not case.symptoms.parts_do_not_add_up or len(call.node.args) < 2:
        return
    data, lengths = call.node.args[:2]
    edit = None
    if isinstance(lengths, ast.List | ast.Tuple) and isinstance(data, ast.Name | ast.Attribute):
        *others, last = map(call.part, lengths.elts)
        rest = " - ".join([f"len({call.part(data).text})", *(it.atom for it in others)])
        edit = last.become(rest, "the last part takes what is left")
    says = "the lengths of the parts do not add up to that of the dataset"
    yield Diagnosis(
        call.place, says, Blame("user", "`random_split` rejects what your code gives it"), edit=edit
    )
