import ast
from collections.abc import Iterator

from shapebisect.explain.case import Case
from shapebisect.explain.diagnosis import Diagnosis, cause
from shapebisect.explain.spots import Spot
from shapebisect.facts.origins.bindings import positional_names
from shapebisect.model.report import Blame


@cause("dataset-misindexed")
def dataset_misindexed(case: Case) -> Iterator[Diagnosis]:
    """A dataset lacks an item that its length promises: it looks ahead, or asks a table for a row by label.

    Example:
        class Windows:
            series, width = torch.randn(12), 5
            def __len__(self):
                return len(self.series)
            def __getitem__(self, at):
                return self.series[at : at + self.width], self.series[at + self.width]
        list(torch.utils.data.DataLoader(Windows()))

    Silent on:
        class Rows:
            def __len__(self):
                return 4
            def __getitem__(self, at):
                return torch.ones(4, 3)[at, 3]
        list(torch.utils.data.DataLoader(Rows()))
    """
    failing, item = case.code.expression(case.raised_at), case.trace.item
    if failing is None or item is None or not isinstance(failing.node, ast.Subscript):
        return
    method = next(failing.around(ast.FunctionDef), None)
    if (
        method is None
        or method.node.name != "__getitem__"
        or len(names := positional_names(method.node)) != 1
    ):
        return
    subscript = failing.part(failing.node)
    if case.failure.error == "IndexError" and item > 0:
        yield from _too_long(subscript, names[0], item)
    elif case.failure.error == "KeyError" and case.traceback.last_package == "pandas":
        yield from _by_label(subscript, names[0], item)


def _too_long(failing: Spot[ast.Subscript], index: str, item: int) -> Iterator[Diagnosis]:
    asked = getattr(failing.node.slice, "elts", [failing.node.slice])[0]
    owner = next(failing.around(ast.ClassDef), None)
    if owner is None or not isinstance(asked, ast.BinOp) or not isinstance(asked.op, ast.Add):
        return
    if failing.part(asked.left).text != index:
        return
    ahead = failing.part(asked.right)
    lengths = [it for it in owner.find(ast.Return) if getattr(it.scope.node, "name", "") == "__len__"]
    for length in (it.part(it.node.value) for it in lengths[:1] if it.node.value is not None):
        says = f"counts item {item:,}, for which `{failing.text}` lies past the end"
        edit = length.become(
            f"{length.text} - {ahead.atom}", "the last items, which are not whole, are left out"
        )
        # The length may already allow for most of it, and a local name means nothing there.
        fits = isinstance(length.node, ast.Call | ast.Attribute | ast.Subscript) and (
            ahead.text.startswith("self.") or ahead.text.isupper() or ahead.text.isdecimal()
        )
        blame = Blame("user", "the dataset is shorter than its length says")
        yield Diagnosis(length.place, says, blame, edit=edit if fits else None)


def _by_label(failing: Spot[ast.Subscript], index: str, item: int) -> Iterator[Diagnosis]:
    if index not in [it.text for it in failing.part(failing.node.slice).find(ast.Name)]:
        return
    says = (
        f"asks for the row whose label is {item:,}. A table that was split or filtered keeps its old labels. "
        "Suggestion: `.iloc`, or `reset_index(drop=True)` where it is split"
    )
    yield Diagnosis(
        failing.place, says, Blame("user", "a DataLoader counts rows, and pandas looks labels up")
    )
