import ast
from collections.abc import Iterator

from shapebisect.explain.case import Case, place_of
from shapebisect.explain.diagnosis import Diagnosis, cause
from shapebisect.explain.nans import first_nan, row_of
from shapebisect.explain.spots import Spot
from shapebisect.explain.upstream import item_of
from shapebisect.model.report import Blame
from shapebisect.model.value import Value

_BLAME = Blame("user", "the NaN came in with the data")
_LEAVE_GAPS = {
    "reindex": "a label that it does not find",
    "shift": "the rows that it shifts in",
    "rolling": "the rows before its first full window",
    "pct_change": "the first row",
    "read_csv": "a blank cell",
}


@cause("nan-in-data")
def nan_in_data(case: Case) -> Iterator[Diagnosis]:
    """The NaN was in the data before any op touched it.

    Example:
        import numpy as np
        table = np.ones((12, 3), dtype="float32")
        table[9, 1] = np.nan
        data = torch.from_numpy(table)
        weight = torch.ones(3, requires_grad=True)
        (data @ weight).sum().backward()

    Silent on:
        weight = torch.zeros(3, requires_grad=True)
        (weight / weight).sum().backward()
    """
    if case.trace.nan_input is None:
        return
    value = case.trace.graph.values[case.trace.nan_input]
    position, columns = first_nan(value), _columns(case, value)
    item = item_of(case.graph, value, position) if position is not None else None
    if item is not None:
        at, says = item[0].item or item[0].loader, f"dataset item {item[1]} holds NaN{columns}"
    else:
        users = case.graph.users.get(value.id, [])
        at = place_of(value) or (users[0].place if users else None)
        row = f", in row {row_of(value, position)}" if position is not None and value.shape else ""
        says = f"the NaN comes in with the data: {case.name(value)} holds it here{row}{columns}"
    yield Diagnosis(at, says, _BLAME)
    for call, gap in _gap_makers(case):
        yield Diagnosis(call.place, f"`{call.callee}` leaves NaN for {gap}", _BLAME, "guessed")


def _columns(case: Case, value: Value) -> str:
    """For a table: the columns that hold NaN, by name if the source has just one list of that many names."""
    if len(value.shape or ()) != 2:
        return ""
    width = (value.shape or ())[1]
    columns = sorted({at % width for at, number in enumerate(value.numbers()) if number != number})
    if not 0 < len(columns) < min(width, 6):
        return ""
    lists = {
        tuple(it.value for it in spot.node.elts if isinstance(it, ast.Constant) and isinstance(it.value, str))
        for spot in case.code.find(ast.List, "pandas")
    }
    names = [it for it in lists if len(it) == width]
    said = [f"{at} (likely {names[0][at]!r})" if len(names) == 1 else str(at) for at in columns]
    return f", in column{'s' if len(columns) > 1 else ''} {', '.join(said)}"


def _gap_makers(case: Case) -> Iterator[tuple[Spot[ast.Call], str]]:
    """The calls of pandas that put NaN into a table without a word."""
    calls = case.code.find(ast.Call, "pandas")
    for call in calls:
        how, errors = call.keyword("how"), call.keyword("errors")
        if call.callee == "merge" and how and "inner" not in how.text:
            yield call, "a row that has no match"
        elif errors and "coerce" in errors.text:
            yield call, "a value that it cannot read"
    for name, gap in _LEAVE_GAPS.items():
        yield from ((call, gap) for call in calls if call.callee == name)
