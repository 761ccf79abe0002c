import ast
from collections.abc import Iterator
from dataclasses import replace

from shapebisect.explain.case import Case, place_of
from shapebisect.explain.configured import setting_of_size
from shapebisect.explain.conflict.accounts import accounts, conflict_in
from shapebisect.explain.conflict.inquiry import Inquiry, inquire
from shapebisect.explain.diagnosis import Diagnosis, Mention, cause
from shapebisect.explain.spots import Spot
from shapebisect.explain.upstream import FURTHEST, item_of
from shapebisect.explain.variants import passing
from shapebisect.model.failure import Place
from shapebisect.model.value import Value, is_inexact


@cause("index-out-of-range", turn="conflict")
def index_out_of_range(case: Case) -> Iterator[Diagnosis]:
    """An index or a class lies outside its table. Either the table is short, or a stray value got in.

    Example:
        words = nn.Embedding(6, 4)
        words(torch.tensor([0, 5, 6, 7]))

    Silent on:
        nn.Embedding(6, 4)(torch.tensor([0.0, 5.0]))
    """
    inquiry = case.once(inquire)
    if inquiry is None or inquiry.search is None or conflict_in(case) != "range":
        return
    indices, rows = inquiry.search.conflict.cures[0].value, inquiry.search.conflict.table_size
    if indices.range is None or rows is None:
        yield from accounts(case) if inquiry.cures else ()
        return
    bad = int(indices.range.high if indices.range.high >= rows else indices.range.low)
    source = list(_source(case, indices, bad, f"the valid range is 0 to {rows - 1:,}"))
    strays = {it for it in indices.numbers() if isinstance(it, int) and not 0 <= it < rows}
    # A table that is too short misses the numbers just past its end, and not one far beyond it.
    is_stray = bad < 0 or (strays == {bad} and bad > rows)
    edits = [it for it in accounts(case) if not is_stray or _is_at(it, source)] if inquiry.cures else []
    if edits:
        reach = f"The indices reach {bad:,}"
        if (case.failure.step or 0) > 1:
            reach += f" at {case.at_step}, and later ones may go further"
        yield replace(edits[0], says=f"{edits[0].says}. {reach}", also=tuple(source))
        yield from edits[1:]
    elif not is_stray and (setting := setting_of_size(case, rows, inquiry.resolver.bindings)):
        yield replace(_table_too_short(case, inquiry, setting, rows, bad), also=tuple(source))
    elif source:
        also = (*source[1:], *_table(case, inquiry, rows))
        yield Diagnosis(*source[0], inquiry.blame, also=also, passing=passing(case, "index"))


def _table_too_short(
    case: Case, inquiry: Inquiry, setting: Spot[ast.keyword], rows: int, bad: int
) -> Diagnosis:
    assert case.fault is not None
    value = setting.part(setting.node.value)
    says = (
        f"`{setting.node.arg}` gives {case.called(case.fault)} {rows:,} rows, and the indices reach {bad:,}"
    )
    enough = str(bad + 1) if value.text.isdecimal() else f"{value.text} + {bad + 1 - rows}"
    edit = value.become(enough, f"the table has {bad + 1:,} rows")
    return Diagnosis(value.place, says, inquiry.blame, edit=edit, passing=passing(case, "index"))


def _is_at(diagnosis: Diagnosis, source: list[Mention]) -> bool:
    return bool(source) and str(diagnosis.at) == str(source[0].at)


def _source(case: Case, indices: Value, bad: int, valid: str) -> Iterator[Mention]:
    """The first tensor that held the value, and the dataset's item if it came in one."""
    graph, entry = case.graph, indices
    for _ in range(FURTHEST):
        maker = graph.makers.get(entry.id)
        earlier = [it for it in graph.tensors(maker.inputs) if _may_hold(it, bad)] if maker else []
        if not earlier:
            break
        entry = max(earlier, key=lambda it: it.range is not None or bool(it.numbers()))
    maker = graph.makers.get(entry.id)
    numbers = indices.numbers()
    item = item_of(graph, indices, numbers.index(bad)) if bad in numbers else None
    is_computed = maker is not None and bool(graph.tensors(maker.inputs))
    loader = item[0].loader if item else None
    has_own_collation = loader is not None and "collate_fn" in loader.text and (maker is None or is_computed)
    if item is not None and not has_own_collation and (not is_computed or place_of(entry) == item[0].item):
        yield Mention(item[0].item, f"dataset item {item[1]} gives {bad:,}; {valid}")
        yield Mention(loader, f"batch {item[0].number:,} of this loader holds item {item[1]}")
    elif is_computed and maker is not None:
        yield Mention(maker.place, f"{case.called(maker)} gives {bad:,}; {valid}")
    else:
        at = place_of(entry) or _where_it_is_assigned(case, entry.label)
        yield Mention(at, f"{case.name(entry, 'a tensor')} holds {bad:,}; {valid}")


def _where_it_is_assigned(case: Case, name: str) -> Place | None:
    """Late in a long run its ops are not recorded, and only the text says where a variable got its value."""
    setters = case.code.assignments_to(name)
    return setters[0].place if name and len(setters) == 1 else None


def _may_hold(value: Value, number: int) -> bool:
    if is_inexact(value.dtype) or value.dtype == "bool":
        return False
    if value.numbers():
        return number in value.numbers()
    return value.range is None or value.range.low <= number <= value.range.high


def _table(case: Case, inquiry: Inquiry, rows: int) -> list[Mention]:
    assert inquiry.search is not None
    trails = inquiry.trails
    steps = trails.steps(trails.way_against(trails.way_of(inquiry.search.conflict.cures[0])))
    build = case.graph.build_of(case.fault) if case.fault else None
    if not steps and build is not None and case.fault is not None:
        return [Mention(build.place, f"builds {case.called(case.fault)} with {rows:,} rows")]
    return [Mention(it.place, f"`{it.name}` is {it.fact}, which allows {rows:,}") for it in steps[:1]]
