"""A call added around a tensor."""

import ast
import itertools
from collections.abc import Iterator, Sequence

from shapebisect.explain.edits.site import Change, Site
from shapebisect.facts.source import last_name, span_of
from shapebisect.model.value import Shape, is_inexact

HIGHEST_RANK = 6
_USUAL_ORDERS: dict[int, list[Shape]] = {
    3: [(1, 2, 0), (2, 0, 1)],
    4: [(0, 3, 1, 2), (0, 2, 3, 1)],
    5: [(0, 4, 1, 2, 3), (0, 2, 3, 4, 1)],
}
_REDUCTIONS = {2: [".argmax(1)"], 3: ["[:, -1]", "[-1]", ".mean(1)", ".argmax(-1)"], 4: [".mean((2, 3))"]}
"""By rank. These leave data out, so they are tried only when nothing else will do."""


def axes_moved(site: Site) -> Iterator[Change]:
    tensor = site.tensor
    if tensor is None or len(tensor.shape) > HIGHEST_RANK:
        return
    shape, rank = tensor.shape, len(tensor.shape)
    are_scores = site.conflict.is_of_classes and site.conflict.shapes[:1] == (shape,)
    suffixes = [*_orders(shape, site.is_wide), *_merges(rank)]
    if are_scores and sum(size > 1 for size in shape[1:]) > 1:  # it would make more classes
        suffixes = [it for it in suffixes if it != ".flatten(1)"]
    suffixes += [f".squeeze({axis})" for axis in range(rank) if shape[axis] == 1]
    if shape.count(1) > 1:
        suffixes.append(".squeeze()")
    suffixes += [f".unsqueeze({axis})" for axis in range(rank + 1)]
    if site.is_wide and is_inexact(tensor.dtype):
        suffixes += _REDUCTIONS.get(rank, [])
    yield from map(site.followed_by, suffixes)


def _orders(shape: Shape, is_wide: bool) -> Iterator[str]:
    rank = len(shape)
    for first, second in itertools.combinations(range(rank), 2):
        order = [{first: second, second: first}.get(axis, axis) for axis in range(rank)]
        if shape[first] != shape[second] and _keeps_equal_axes(shape, order):
            yield ".t()" if rank == 2 else f".transpose({first}, {second})"
    orders = (
        list(itertools.permutations(range(rank))) if is_wide and rank == 4 else _USUAL_ORDERS.get(rank, [])
    )
    for usual in orders:
        if sum(at != axis for at, axis in enumerate(usual)) > 2 and _keeps_equal_axes(shape, usual):
            yield f".permute{usual}"


def _keeps_equal_axes(shape: Shape, order: Sequence[int]) -> bool:
    """No shape would show it if the height and width of a square image changed places."""
    return not any(
        one > two and shape[one] == shape[two] > 1 for one, two in itertools.combinations(order, 2)
    )


def _merges(rank: int) -> Iterator[str]:
    if rank > 1:
        yield ".flatten()"
    yield from (f".flatten({start})" for start in range(1, rank - 1))
    yield from (f".flatten(0, {end})" for end in range(1, rank - 1))
    if rank > 3:
        yield ".flatten(1, 2)"


def made_contiguous(site: Site) -> Iterator[Change]:
    if site.tensor is not None:
        yield site.followed_by(".contiguous()")


def layer_applied(site: Site) -> Iterator[Change]:
    """A layer that was built and is never called, or one without weights, such as a pooling."""
    if site.tensor is None:
        return
    for text, module in site.around.modules(site.node, site.cell.scope).items():
        if (
            not site.around.reads(text, site.node)
            or "Pool" in module.kind
            or module.kind in ("Upsample", "Flatten")
        ):
            yield site.become(f"{text}({site.text})", f"a call of `{text}`", adds_a_step=True)


def flatten_layer(site: Site) -> Iterator[Change]:
    """In a `Sequential`."""
    node, parent = site.node, site.parent
    if not (isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute) and parent is not None):
        return
    if last_name(node) == "Linear" and last_name(parent) == "Sequential":
        package = site.index.text_of(node.func.value)
        before = site.index.line_of(node)[: node.col_offset]
        gap = " " if before.strip() else f"\n{before}"
        splice = (span_of(node).start, f"{package}.Flatten(),{gap}")
        both = f"{package}.Sequential({package}.Flatten(), {site.text})"
        yield Change(f"`{package}.Flatten()` before it", (splice,), ((node, both),), adds_a_step=True)
