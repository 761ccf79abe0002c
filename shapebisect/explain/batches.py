"""Rules about a DataLoader's batches, and the dataset items in them."""

from collections import Counter
from collections.abc import Iterator

from shapebisect.explain.case import Case, Clue
from shapebisect.explain.provenance import batch_of
from shapebisect.model.value import Value


def short_last_batch(case: Case) -> Iterator[Clue]:
    batch = batch_of(case.graph, case.fault) if case.fault else None
    if (
        batch is None
        or not batch.batch_size
        or not 0 < len(batch.indices) < batch.batch_size
        or batch.number < 2
    ):
        return
    if case.cure is not None and case.cure.aspect not in ("size", "rank"):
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


def odd_one_out(case: Case) -> tuple[int, Value, tuple[int, ...]] | None:
    """Among the items that collation was given: one whose shape is not the usual, and the usual."""
    items, fetching = case.operands, case.trace.fetching
    if fetching is None or len(items) != len(fetching.indices) or len(items) < 2:
        return None
    usual = Counter(item.shape or () for item in items).most_common(1)[0][0]
    return next(
        (
            (index, item, usual)
            for index, item in zip(fetching.indices, items, strict=True)
            if item.shape != usual
        ),
        None,
    )


def odd_item(case: Case) -> Iterator[Clue]:
    found, fetching = odd_one_out(case), case.trace.fetching
    if found is not None and fetching is not None:
        index, item, usual = found
        yield Clue(
            80, fetching.item, f"dataset item {index} has shape {item.shape}; most in its batch have {usual}"
        )
        yield Clue(78, fetching.loader, "this loader's default collation needs items of one shape")


def item_of_other_types(case: Case) -> Iterator[Clue]:
    forms, fetching = case.trace.item_forms, case.trace.fetching
    if fetching is None or not forms or len(forms) != len(fetching.indices) or case.operands:
        return
    usual = min(Counter(forms).most_common(), key=lambda pair: "None" in pair[0])[0]
    odd = next((at for at, form in enumerate(forms) if form != usual), None)
    if odd is None:
        yield Clue(45, fetching.item, f"each item of this batch is {usual}")
    else:
        why = f"dataset item {fetching.indices[odd]} is {forms[odd]}; others in its batch are {usual}"
        yield Clue(97, fetching.item, why)
    yield Clue(40, fetching.loader, "this loader collates them")
