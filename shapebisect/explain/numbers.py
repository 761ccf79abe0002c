"""Rules about what tensors hold, and of which dtype and layout they are."""

import re
from collections.abc import Callable, Iterator
from functools import partial

from shapebisect.explain.case import Case, Clue, place_of, source_of
from shapebisect.explain.provenance import entry_of, feeding, item_of
from shapebisect.model.graph import Op
from shapebisect.model.value import CONTIGUOUS, Value, is_inexact

_OUT_OF_RANGE = re.compile(
    r"out of (range|bounds)|must be (smaller|less|non-negative)|index < |srcIndex|n_classes"
)


def _limit(case: Case, fault: Op, indices: Value) -> int | None:
    """How many rows or classes the indices may choose from."""
    stated = re.search(r"size (\d+)", case.message)
    if stated:
        return int(stated[1])
    title, build = case.graph.short_title(fault).lower(), case.graph.build_of(fault)
    others = [value.shape for value in case.operands if value is not indices and value.shape]
    if "embedding" in title:
        rows = build.args[0] if build and build.args else others[0][0] if others else None
        return rows if isinstance(rows, int) else None
    if "entropy" in title or "nll" in title:
        return others[0][min(1, len(others[0]) - 1)] if others else None
    classes = fault.keyword("num_classes", fault.args[-1]) if title == "one_hot" else None
    return classes if isinstance(classes, int) else None


def index_out_of_range(case: Case) -> Iterator[Clue]:
    graph, fault = case.graph, case.fault
    if fault is None or not _OUT_OF_RANGE.search(case.message):
        return
    for indices in (value for value in case.operands if "int" in value.dtype and value.range):
        assert indices.range is not None
        limit = _limit(case, fault, indices)
        low, high = int(indices.range.low), int(indices.range.high)
        stated = re.search(r"(?:Target|index) (-?\d+)", case.message)
        bad = int(stated[1]) if stated else high if limit is not None and high >= limit else low
        if limit is None or 0 <= bad < limit or not low <= bad <= high:
            continue
        name = case.name(indices, "an index")
        fact = f"{name} holds {bad:,} at {case.at_step}, and the valid range is 0 to {limit - 1:,}"
        yield Clue(55, fault.place, fact)
        numbers = indices.numbers()
        item = item_of(graph, indices, numbers.index(bad)) if bad in numbers else None
        # One stray value is a fault of the data; many, or ones that the code computed, of the table's size.
        strays = sum(not 0 <= number < limit for number in numbers if isinstance(number, int))
        entry = entry_of(graph, indices, partial(_is_like, indices))
        if item is not None:
            gives = "gives" if entry.batch and bad in entry.numbers() else "leads to index"
            rank = 95 if bad < 0 or (strays == 1 and bad > limit) else 75
            yield Clue(
                rank,
                item[0].item,
                f"dataset item {item[1]} {gives} {bad:,}; the valid range is 0 to {limit - 1:,}",
            )
            yield Clue(
                rank - 30,
                item[0].loader,
                f"batch {item[0].number:,} of this loader holds item {item[1]}",
            )
        elif place_of(entry) != fault.place:
            yield Clue(75, place_of(entry), f"{name} comes from here")
        for table in _tables(case, fault, limit) if bad > 0 else ():
            why = f"{case.called(table)} is built here for {limit:,}, but {fact}; {high + 1:,} would fit"
            build = graph.build_of(table)
            yield Clue(90, build.place if build else None, why)


def _is_like(one: Value, other: Value) -> bool:
    return one.dtype == other.dtype and (one.numel == other.numel or one.storage == other.storage)


def _tables(case: Case, fault: Op, limit: int) -> list[Op]:
    """The layer that was built with this size: the failing one, or the nearest that feeds it."""
    graph = case.graph
    ops = [fault, *(graph.makers[value.id] for value in feeding(graph, fault) if value.id in graph.makers)][
        :12
    ]
    return [op for op in ops if op.role == "layer" and limit in (graph.build_of(op) or op).args][:1]


def not_finite(case: Case) -> Iterator[Clue]:
    graph, trace, fault = case.graph, case.trace, case.fault
    if trace.nan_input is not None:
        value = trace.graph.values[trace.nan_input]
        position = _first_nan(value)
        yield from _item_with_nan(case, value)
        row = (
            f", in row {position // (value.numel // value.shape[0])}"
            if position is not None and value.shape
            else ""
        )
        users = graph.users.get(value.id, [])
        place = place_of(value) or (users[0].place if users else None)
        yield Clue(95, place, f"the NaN comes in with the data: {case.name(value)} holds it here{row}")
    if trace.origin is not None and fault is not None and trace.origin.place != fault.place:
        what = "its backward makes" if case.failure.phase == "backward" else "it makes"
        yield Clue(
            90,
            trace.origin.place,
            f"{case.called(trace.origin)}: {what} the infinity that the NaN comes of",
        )
    tainted = [it for it in case.operands if it.range and it.range.nans and case.failure.kind != "nan"]
    if tainted and fault is not None:
        holders = [it for it in feeding(graph, fault) if it.range and it.range.nans]
        first = min(holders, key=lambda it: it.id)
        yield from _item_with_nan(case, next((it for it in holders if it.batch), first))
        yield Clue(75, place_of(first), "the earliest tensor that is known to hold NaN is made here")
    steps = (
        [op for op in trace.graph.ops if op.role == "step"]
        if trace.divergence and (tainted or case.failure.kind == "nan")
        else []
    )
    for build in filter(None, map(trace.graph.build_of, steps[-1:])):
        rate = f" of {build.keyword('lr')}" if build.keyword("lr") else ""
        yield Clue(92, build.place, f"the loss grew without bound under this optimizer's learning rate{rate}")


def _first_nan(value: Value) -> int | None:
    return next((at for at, number in enumerate(value.numbers()) if number != number), None)


def _item_with_nan(case: Case, value: Value) -> Iterator[Clue]:
    position = _first_nan(value)
    item = item_of(case.graph, value, position) if position is not None else None
    if item is not None and (value.batch or case.failure.kind == "nan"):
        yield Clue(96, item[0].item or item[0].loader, f"dataset item {item[1]} holds NaN")


def property_entered(case: Case) -> Iterator[Clue]:
    """Where the dtype, layout or device entered whose change makes the repro pass."""
    cure, graph = case.cure, case.graph
    value = graph.values.get(cure.value or 0) if cure else None
    if cure is None or value is None:
        return
    tests: dict[str, tuple[str, Callable[[Value], bool]]] = {
        "dtype": (value.dtype, lambda it: it.dtype == value.dtype),
        "rank": ("", lambda it: len(it.shape or ()) == len(value.shape or ())),
        "layout": ("the non-contiguous layout", lambda it: it.layout != CONTIGUOUS),
        "device": (
            f"the device {value.device}",
            lambda it: it.device == value.device and is_inexact(it.dtype),
        ),
    }
    if cure.aspect not in tests:
        return
    what, has = tests[cure.aspect]
    entry = entry_of(graph, value, has)
    what = f"the {len(entry.shape or ())}-D shape {entry.shape}" if cure.aspect == "rank" else what
    maker = graph.makers.get(entry.id)
    rank = 70 if case.in_backward and not (case.fault and case.fault.body) else 85
    rank = 60 if cure.aspect == "rank" else rank  # either operand's rank may be the one to change
    if entry.batch is not None and entry.batch.item is not None:
        yield Clue(rank, entry.batch.item, f"{what} enters here, with the dataset's items")
    elif maker is not None or entry.stack:
        title = graph.short_title(maker) if maker else ""
        how = ", from numpy" if title == "from_numpy" else f", through `{title}`" if title else ""
        yield Clue(rank, place_of(entry), f"{what} enters here{how}")


def values_made(case: Case) -> Iterator[Clue]:
    """Where each operand was made; with its range, and higher, if other values make the repro pass."""
    cure, fault = case.cure, case.fault
    if fault is None or case.failure.kind == "mismatch":
        return
    for value in case.operands[:3]:
        name = case.name(value, "an input")
        if cure and cure.aspect == "value" and cure.value == value.id and value.range:
            holds = f"from {value.range.low:.6g} to {value.range.high:.6g}"
            yield Clue(78, source_of(value), f"makes {name}, whose values go {holds}")
        elif cure.value == value.id if cure else not case.in_backward and value.owner is None:
            yield Clue(30, source_of(value), f"makes {name}: {value.dtype}, of shape {value.shape}")


def setting_differs(case: Case) -> Iterator[Clue]:
    cure = case.cure
    setter = case.trace.graph.by_id.get(cure.value or 0) if cure and cure.aspect == "keyword" else None
    if cure is not None and setter is not None and setter.role == "build" and case.failure.kind != "mismatch":
        yield Clue(
            87,
            setter.place,
            f"builds the `{case.trace.graph.short_title(setter)}`, and the repro passes {cure.condition}",
        )
    contrast = case.reduced.contrast if case.reduced else None
    op = case.trace.graph.by_id.get(contrast.subject) if contrast and contrast.kind == "keyword" else None
    if contrast is not None and op is not None:
        yield Clue(78, op.place, f"sets `{contrast.name}`, the one setting in which the two sides differ")


def largest_tensors(case: Case) -> Iterator[Clue]:
    for rank, (number, size) in enumerate(case.trace.largest[:3]):
        value = case.trace.graph.values[number]
        yield Clue(
            45 - rank,
            place_of(value),
            f"{case.name(value)} of shape {value.shape} holds {megabytes(size)}",
        )


def megabytes(size: int) -> str:
    return f"{size / 2**20:,.{0 if size > 2**24 else 2}f} MiB"
