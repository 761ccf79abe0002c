"""Variants whose inputs hold other values, or are of another dtype, layout or device."""

import math
from collections.abc import Iterator

from shapebisect.explain.case import Case
from shapebisect.explain.variants.change import Change, name_in
from shapebisect.explain.variants.devices import other_device
from shapebisect.model.editing import (
    passed_through,
    retyped,
)
from shapebisect.model.graph import Graph
from shapebisect.model.value import CONTIGUOUS, ONES, RAND, RANDN, ZEROS, Fill, is_inexact


def other_values(case: Case, graph: Graph) -> Iterator[Change]:
    is_nan = case.failure.kind == "nan"
    for op in graph.ops:
        if is_nan and -math.inf in op.nodes:
            finite = op.transformed(lambda arg: -1e9 if arg == -math.inf else arg)
            yield Change(
                graph.with_op(finite),
                f"when `{graph.short_title(op)}` is given -1e9 in place of -inf",
                "value",
            )
    for value in graph.inputs:
        name, fill = name_in(graph, value), value.fill
        if not is_inexact(value.dtype):
            if fill != ZEROS and value.dtype != "bool" and case.symptoms.is_about_range:
                yield Change(
                    graph.with_value(value.id, fill=ZEROS), f"when {name} is in range", "index", value.id
                )
        elif any(not math.isfinite(abs(it)) for it in (fill.number, *value.numbers()[:4096])):
            yield Change(graph.with_value(value.id, fill=ONES), f"when {name} is finite", "finite", value.id)
        elif is_nan and value.name != "grad":
            was = f" in place of {fill.number:.3g}" if fill.kind == "full" else ""
            for number in (1e-6, 1.0, 0.5)[fill != ZEROS :]:
                changed = graph.with_value(value.id, fill=Fill(number=number))
                yield Change(changed, f"when {name} is {number:g}{was}", "value", value.id)


def any_values(case: Case, graph: Graph, odd_only: bool = False) -> Iterator[Change]:
    if case.failure.kind == "mismatch":
        return
    # One more random input would change what the others draw.
    can_draw = not any(value.fill in (RAND, RANDN) for value in graph.inputs)
    inputs = [value for value in graph.inputs if not odd_only or value.fill not in (ZEROS, ONES)]
    for value in inputs:
        if case.failure.kind == "nan" and is_inexact(value.dtype):
            continue  # a gradient of ones would only turn the NaN into an infinity
        fills = {"ones": ONES, "zeros": ZEROS} | (
            {"random numbers": RAND} if is_inexact(value.dtype) and can_draw else {}
        )
        for words, fill in fills.items():
            if fill != value.fill:
                changed = graph.with_value(value.id, fill=fill)
                yield Change(changed, f"when {name_in(graph, value)} holds {words}", "value", value.id)


def other_dtype(case: Case, graph: Graph) -> Iterator[Change]:
    said = case.symptoms.is_about_dtypes
    narrow = [value for value in graph.inputs if value.dtype in ("float16", "bfloat16")]
    if len(narrow) > 1:
        wide = graph.with_values(*(retyped(value, "float32") for value in narrow))
        yield Change(wide, f"in float32, not {narrow[0].dtype}", "dtype", narrow[0].id)
    present = {value.dtype for value in graph.inputs}
    for value in sorted(graph.inputs, key=lambda value: value.dtype in ("float32", "int64")):
        usual = "float32" if is_inexact(value.dtype) else "int64"
        for dtype in dict.fromkeys(
            [usual, *(["float32", "int64", *sorted(present), "bool"] if said else [])]
        ):
            if dtype != value.dtype and not (value.requires_grad and not is_inexact(dtype)):
                changed = graph.with_values(retyped(value, dtype))
                yield Change(
                    changed, f"when {name_in(graph, value)} is {dtype}, not {value.dtype}", "dtype", value.id
                )


def plain_tensors(case: Case, graph: Graph) -> Iterator[Change]:
    for value in graph.inputs:
        if value.layout != CONTIGUOUS:
            changed = passed_through(graph, value.id, graph.users[value.id][0], "contiguous")
            condition = f"when {name_in(graph, value)} is contiguous"
            yield Change(changed, condition, "layout", value.id)
            # `contiguous()` leaves the stride of an axis of size 1 as it is.
            yield Change(graph.with_value(value.id, layout=CONTIGUOUS), condition, "layout", value.id)
        if value.sparse:
            yield Change(
                graph.with_value(value.id, sparse=False),
                f"when {name_in(graph, value)} is dense",
                "sparse",
                value.id,
            )
    yield from other_device(case, graph)
