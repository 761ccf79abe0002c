"""Follows a property or a row of a tensor back through the ops that made it."""

from collections.abc import Callable, Iterator

from shapebisect.explain.case import Case
from shapebisect.model.graph import Graph, Op
from shapebisect.model.value import Batch, Value

FURTHEST = 400
_REORDER_ROWS = (
    "indexing",
    "sort",
    "gather",
    "index_select",
    "flip",
    "roll",
    "unique",
    "masked_select",
    "cat",
)
SWAP_AXES = ("t", "T", "mT", "transpose", "permute", "movedim")


def entry_of(graph: Graph, value: Value, has: Callable[[Value], bool]) -> Value:
    """The earliest value from which this one has a property without a break."""
    for _ in range(FURTHEST):
        maker = graph.makers.get(value.id)
        earlier = [it for it in graph.tensors(maker.inputs) if has(it)] if maker and not value.batch else []
        if not earlier:
            break
        value = earlier[0]
    return value


def feeding(graph: Graph, op: Op) -> Iterator[Value]:
    """The tensors that go into an op, nearest first."""
    seen, todo = set(op.inputs), list(op.inputs)
    for number in todo:
        yield graph.values[number]
        for earlier in graph.makers[number].inputs if number in graph.makers else ():
            if earlier not in seen:
                seen.add(earlier)
                todo.append(earlier)


def item_of(graph: Graph, value: Value, position: int) -> tuple[Batch, int] | None:
    """The dataset item that an element came from, if every op since the loader kept the rows in order."""
    share = position / max(value.numel, 1)
    for _ in range(FURTHEST):
        if value.batch is not None:
            indices = value.batch.indices
            whole = bool(indices) and (value.shape or ())[:1] == (len(indices),)
            return (value.batch, indices[int(share * len(indices) + 1e-9)]) if whole else None
        maker = graph.makers.get(value.id)
        sources = graph.tensors(maker.inputs) if maker else []
        if maker is None or not sources:
            return None
        title, same_rows = graph.short_title(maker), (sources[0].shape or ())[:1] == (value.shape or ())[:1]
        slices = title == "indexing" and len(sources) == 1 and same_rows
        if (title in _REORDER_ROWS and not slices) or title in SWAP_AXES:
            return None
        if not same_rows and sources[0].numel != value.numel:
            return None
        value = sources[0]
    return None


def batch_of(graph: Graph, op: Op) -> Batch | None:
    return next((value.batch for value in feeding(graph, op) if value.batch), None)


def short_last_batch(case: Case) -> str:
    """In words, if the failing op's batch is short, and made its operands unlike those before."""
    batch = batch_of(case.graph, case.fault) if case.fault else None
    if batch is None or not 0 < len(batch.indices) < (batch.batch_size or 0) or batch.number < 2:
        return ""
    if tuple(value.shape for value in case.operands) in case.earlier_shapes:
        return ""
    rows = "1 row" if len(batch.indices) == 1 else f"{len(batch.indices)} rows"
    total = f" ({batch.length:,} items)" if batch.length else ""
    return f"the last batch has {rows}; the others had {batch.batch_size}{total}"
