"""Proposes edits to the user's own expressions. Each file holds one family, and knows no particular bug."""

from collections.abc import Callable, Iterator

from shapebisect.explain.edits import (
    arguments,
    casts,
    cropping,
    customs,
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
from shapebisect.model.defects import contained

Family = Callable[[Site], Iterator[Change]]

_OF_SIZES: tuple[Family, ...] = (
    # These come first, since of two edits with one text only the first is kept.
    customs.joined_otherwise,
    customs.batch_axis_kept,
    customs.spread_over_a_map,
    customs.expanded_to_the_batch,
    customs.last_state_taken,
    customs.classes_of_one_hot_rows,
    customs.first_token_taken,
    customs.unflattened_to_a_map,
    cropping.table_cut_to_the_sequence,
    cropping.context_cropped,
    cropping.shifted_like_the_other,
    customs.summed_over_the_actions,
    customs.size_made_constant,
    customs.axes_moved_and_back,
    numbers.other_number,
    data.other_size,
    numbers.other_arithmetic,
    numbers.each_side_rounded,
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
    names.namesake,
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


def changes_at(site: Site) -> list[Change]:
    found: list[Change] = []
    aspect = site.conflict.aspect
    # A view with the wrong sizes may object to the layout first.
    for family in _OF_SIZES if site.is_wide and aspect == "layout" else _FAMILIES[aspect]:
        with contained("proposing an edit"):
            for change in family(site):
                found.append(change)
                found += siblings.on_its_twin_too(site, change)
                found += siblings.wherever_it_is_written(site, change)
    return found
