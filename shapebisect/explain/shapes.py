"""Rules about sizes: where an odd one came from, and what would fit."""

import re
from collections.abc import Iterator
from functools import partial

from shapebisect.explain.batches import odd_one_out
from shapebisect.explain.case import Case, place_of, source_of
from shapebisect.explain.provenance import Clue, Resize, batch_of, size_history
from shapebisect.explain.upstream import entry_of, feeding, item_of
from shapebisect.model.argument import Call, Seq
from shapebisect.model.graph import Op
from shapebisect.model.value import Value

_FITS = (
    (re.compile(r"Linear|Bilinear|RNN|LSTM|GRU|Attention|Transformer|LayerNorm|RMSNorm"), 0, -1),
    (re.compile(r"Conv|BatchNorm|InstanceNorm|PReLU"), 0, 1),
    (re.compile(r"GroupNorm"), 1, 1),
)
"""For each family of layers: which argument must equal which axis of the input."""
_TAKES_SEQUENCES = re.compile(r"RNN|LSTM|GRU|MultiheadAttention|Transformer\w*")


def layer_does_not_fit(case: Case) -> Iterator[Clue]:
    fault = case.fault
    build = case.graph.build_of(fault) if fault and fault.role == "layer" else None
    if fault is None or build is None or not case.operands or case.in_backward:
        return
    title, shape = case.graph.short_title(build), case.operands[0].shape or ()
    for argument, axis in [(argument, axis) for family, argument, axis in _FITS if family.search(title)][:1]:
        built = build.args[argument] if argument < len(build.args) else build.keyword("input_size")
        if not isinstance(built, int) or len(shape) <= max(axis, 0) or built == shape[axis]:
            continue
        if built not in case.symptoms.numbers and shape[axis] not in case.symptoms.numbers:
            continue
        why = f"{case.called(fault)} is built for {built:,}, but its input has shape {shape}"
        if case.trace.earlier:
            yield Clue(52, build.place, f"{why}; earlier inputs did fit")
        elif built in shape[1:]:
            made = case.operands[0]
            yield Clue(
                92, fault.place, f"{why}, which has {built:,} on another axis. Suggestion: transpose it"
            )
            yield Clue(60, source_of(made), f"makes that input, of shape {shape}")
            yield Clue(55, build.place, f"builds {case.called(fault)}")
        else:
            yield Clue(90, build.place, f"{why}: {shape[axis]:,} would fit")


def batch_on_other_axis(case: Case) -> Iterator[Clue]:
    """A sequence layer that objects to a batch size which is its input's other leading axis."""
    fault = case.fault
    build = case.graph.build_of(fault) if fault and fault.role == "layer" else None
    if fault is None or build is None or len(case.operands) < 2 or case.in_backward:
        return
    shape = case.operands[0].shape or ()
    calls: list[Op | Call] = [build, *(node for node in build.nodes if isinstance(node, Call))]
    if (
        _TAKES_SEQUENCES.fullmatch(case.graph.short_title(build))
        and not any(dict(call.kwargs).get("batch_first") for call in calls)
        and len(shape) == 3
        and shape[0] != shape[1]
        and case.symptoms.numbers >= set(shape[:2])
    ):
        yield Clue(
            91,
            build.place,
            f"{case.called(fault)} reads {shape} as a batch of {shape[1]:,} sequences of length "
            f"{shape[0]:,}. Suggestion: batch_first=True",
        )


def tuple_passed_on(case: Case) -> Iterator[Clue]:
    """All that an op returned, given to one that wants a single tensor."""
    graph, fault = case.graph, case.fault
    if fault is None or not re.search(
        r"not (tuple|torch.return_types)|'tuple' object", case.symptoms.headline
    ):
        return
    before = [op for op in graph.ops if op.id < fault.id and op.role != "build"]
    for op in (op for op in before if len(op.outputs) > 1):
        # Inside a Sequential, both layers run on one line of the user's.
        inside = op is before[-1] and op.place == fault.place
        if inside or set(op.outputs) <= set(fault.inputs):
            place = (graph.build_of(op) or op).place if inside else op.place
            yield Clue(85, place, f"{case.called(op)} returns a tuple, where one tensor is wanted")


def axis_squeezed_away(case: Case) -> Iterator[Clue]:
    """A bare `squeeze()` that took one axis more than it did at earlier calls."""
    graph, earlier = case.graph, case.earlier_shapes
    for at, value in enumerate(case.operands if earlier else ()):
        rank = len(value.shape or ())
        if any(len(shapes[at]) <= rank for shapes in earlier):
            continue
        entry = entry_of(graph, value, partial(_has_rank, rank))
        maker = graph.makers.get(entry.id)
        if maker and graph.short_title(maker) == "squeeze" and len(maker.args) + len(maker.kwargs) == 1:
            before = graph.tensors(maker.inputs)[0].shape
            yield Clue(
                96,
                maker.place,
                f"`squeeze()` drops every axis of size 1: at {case.at_step}, {before} becomes "
                f"{entry.shape}. Suggestion: name the axis",
            )


def _has_rank(rank: int, value: Value) -> bool:
    return len(value.shape or ()) == rank


def _suspects(case: Case) -> list[tuple[Value, int, int | None]]:
    """The axes whose sizes may be wrong, each with the size that it had before, if that is known."""
    operands, odd = case.operands, odd_one_out(case)
    earlier = case.earlier_shapes
    pairs = [(value, [shapes[at] for shapes in earlier]) for at, value in enumerate(operands)]
    changed: list[tuple[Value, int, int | None]] = []
    for value, shapes in [(odd[1], [odd[2]])] if odd else pairs:
        for axis, size in enumerate(value.shape or ()):
            before = {shape[axis] for shape in shapes if len(shape) == len(value.shape or ())}
            if before and size not in before and (size in case.symptoms.numbers or size <= 1 or odd):
                changed.append((value, axis, min(before) if len(before) == 1 else None))
    common = set.intersection(*(set(value.shape or ()) for value in operands)) if len(operands) > 1 else set()
    named: list[tuple[Value, int, int | None]] = [
        (value, axis, None)
        for value in operands
        for axis, size in enumerate(value.shape or ())
        if not size
        or (size in case.symptoms.numbers and size not in common and size > 1 and (axis or len(operands) > 1))
    ]
    return (changed or named)[:4]


def shape_in_message(case: Case) -> Iterator[Clue]:
    """When the message spells out the shape of just one operand, that is the one that it objects to."""
    shapes = [re.findall(r"\d+", it) for it in re.findall(r"Size\(\[([\d, ]+)\]", case.symptoms.headline)]
    named = [value for value in case.operands if list(map(str, value.shape or ())) in shapes]
    if len(named) == 1 and len(case.operands) > 1 and not case.in_backward:
        yield Clue(
            66, place_of(named[0]), f"makes {case.name(named[0], 'the input')}, of shape {named[0].shape}"
        )


def size_entered(case: Case) -> Iterator[Clue]:
    graph, fault = case.graph, case.fault
    ceiling = 75 if case.in_backward or case.failure.kind != "exception" else 100
    for value, axis, before in _suspects(case):
        size = (value.shape or ())[axis]
        changes, entry = size_history(graph, value, axis)
        contrast = (
            f"; at earlier calls it was {before:,}" if before is not None and not odd_one_out(case) else ""
        )
        if contrast and fault is not None and not case.in_backward:
            name = case.name(value, "an input")
            yield Clue(
                51, fault.place, f"at {case.at_step}, axis {axis} of {name} has size {size:,}{contrast}"
            )
        if multiple := re.search(r"(?:divisible by|multiple of) (\d+)", case.symptoms.headline):
            contrast += f"; it must be a multiple of {multiple[1]}"
        short = _short_slice(case, value, axis)
        if short is not None:
            yield Clue(
                min(ceiling, 93),
                short[0].place,
                f"this slice asks for {short[1]:,}, and gets only {size:,}{contrast}",
            )
        for at, change in enumerate(changes):
            came = f"{change.after:,} came from {change.before:,} through {case.called(change.op)}"
            if _rounds_down(case, change) and any(later.after > later.before for later in changes[:at]):
                yield Clue(
                    min(ceiling, 88), change.op.place, f"{came}, which rounds down; it grows back to {size:,}"
                )
            elif (build := graph.build_of(change.op)) and change.after in build.nodes:
                sets = f"{case.called(change.op)} is built here to give size {change.after:,}"
                yield Clue(
                    min(ceiling, 65),
                    build.place,
                    sets + (f", which becomes {size:,}" if at else "") + contrast,
                )
            elif change.before and not change.after:
                yield Clue(min(ceiling, 80), change.op.place, f"{came}, which leaves nothing{contrast}")
            elif not at:
                yield Clue(60 if contrast else 40, change.op.place, came + contrast)
            elif at == len(changes) - 1 and any(_rounds_down(case, it) for it in changes):
                yield Clue(45, change.op.place, came)
        if not changes and place_of(entry) and entry.owner is None and (axis or entry.batch is None):
            maker = graph.makers.get(entry.id)
            how = f", through {case.called(maker)}" if maker else ""
            shape = "" if size in (entry.shape or ()) else f", as shape {entry.shape}"
            # Inside a library's call, the line that raises says nothing of which input is meant.
            rank = 58 if contrast or (fault and fault.by_library and maker and not maker.by_library) else 38
            yield Clue(rank, place_of(entry), f"size {size:,} enters here{shape}{how}{contrast}")


def _rounds_down(case: Case, change: Resize) -> bool:
    title = case.graph.short_title(change.op).lower()
    strided = "pool" in title or "conv" in title
    return (
        strided
        and change.after > 0
        and change.before >= 2 * change.after - 1
        and change.before % change.after != 0
    )


def _short_slice(case: Case, value: Value, axis: int) -> tuple[Op, int] | None:
    """A slice that ran past the end, which Python lets pass without a word, and how much it asked for."""
    graph, size = case.graph, (value.shape or ())[axis]
    for _ in range(50):
        maker = graph.makers.get(value.id)
        sources = graph.tensors(maker.inputs) if maker else []
        if maker is None or not sources or size not in (value.shape or ()):
            return None
        for part in maker.nodes if maker.form == "getitem" else ():
            if isinstance(part, Seq) and part.kind == "slice" and isinstance(stop := part.items[1], int):
                start = part.items[0] if isinstance(part.items[0], int) else 0
                if start + size in (sources[0].shape or ()) and start + size < stop:
                    return maker, stop - start
        value = sources[0]
    return None


_OUT_OF_RANGE = re.compile(
    r"out of (range|bounds)|must be (smaller|less|non-negative)|index < |srcIndex|n_classes"
)


def _limit(case: Case, fault: Op, indices: Value) -> int | None:
    """How many rows or classes the indices may choose from."""
    stated = re.search(r"size (\d+)", case.symptoms.headline)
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
    if fault is None or not _OUT_OF_RANGE.search(case.symptoms.headline):
        return
    for indices in (value for value in case.operands if "int" in value.dtype and value.range):
        assert indices.range is not None
        limit = _limit(case, fault, indices)
        low, high = int(indices.range.low), int(indices.range.high)
        stated = re.search(r"(?:Target|index) (-?\d+)", case.symptoms.headline)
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


def short_last_batch(case: Case) -> Iterator[Clue]:
    batch = batch_of(case.graph, case.fault) if case.fault else None
    if (
        batch is None
        or not batch.batch_size
        or not 0 < len(batch.indices) < batch.batch_size
        or batch.number < 2
    ):
        return
    if tuple(value.shape for value in case.operands) in case.earlier_shapes:
        return
    rows = len(batch.indices)
    total = f" ({batch.length:,} items)" if batch.length else ""
    yield Clue(
        95,
        batch.loader,
        f"{case.at_step}, the last batch, has {rows} row{'s' * (rows != 1)}; the others had "
        f"{batch.batch_size}{total}. Suggestion: drop_last=True",
    )
