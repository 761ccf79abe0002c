"""Proposes edits to the user's own expressions. Each file holds one family, and knows no particular bug."""

from collections.abc import Callable, Iterator

from shapebisect.explain.edits import (
    arguments,
    casts,
    data,
    functions,
    indexing,
    names,
    numbers,
    siblings,
    statements,
    wraps,
)
from shapebisect.explain.edits.site import Change, Site

Family = Callable[[Site], Iterator[Change]]

_OF_SIZES: tuple[Family, ...] = (
    numbers.other_number,
    data.other_size,
    numbers.other_arithmetic,
    arguments.swapped,
    arguments.other_keywords,
    arguments.other_sizes,
    functions.sibling_function,
    functions.call_dropped,
    indexing.other_index,
    siblings.as_beside,
    wraps.axes_moved,
    wraps.layer_applied,
    wraps.flatten_layer,
    names.other_tensor,
    names.other_layer,
    statements.unpacked,
    statements.unpacked_in_other_order,
    statements.returned,
    statements.result_kept,
)
_OF_DTYPES: tuple[Family, ...] = (
    casts.other_dtype,
    data.other_dtype,
    casts.cast_added,
    numbers.other_arithmetic,
    arguments.swapped,
    functions.call_dropped,
    wraps.layer_applied,
    names.other_tensor,
    statements.unpacked_in_other_order,
    statements.result_kept,
)
_FAMILIES: dict[str | None, tuple[Family, ...]] = {
    "size": _OF_SIZES,
    "range": (*_OF_SIZES, numbers.counted_from_zero, data.lower_bound),
    "dtype": _OF_DTYPES,
    "layout": (wraps.made_contiguous, functions.sibling_function, statements.result_kept),
    None: tuple(dict.fromkeys((*_OF_SIZES, *_OF_DTYPES))),
}
"""By the aspect in which the failing op's operands conflict; None if no experiment showed one."""


def changes_at(site: Site) -> Iterator[Change]:
    for family in _FAMILIES[site.conflict.aspect]:
        for change in family(site):
            yield change
            yield from siblings.on_its_twin_too(site, change)
            yield from siblings.wherever_it_is_written(site, change)
