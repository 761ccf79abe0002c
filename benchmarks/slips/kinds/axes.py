"""Slips in the order and number of axes."""

import ast
import itertools
from collections.abc import Iterator

from benchmarks.slips.source import Change, Source, arguments_after_receiver, called, integer, receiver

RESHAPES = ("view", "reshape", "expand", "repeat")
REDUCTIONS = ("sum", "mean", "max", "min", "argmax", "std", "var", "norm", "cumsum", "softmax", "log_softmax")
# Where `dim` stands among the arguments that follow the tensor.
DIM_POSITION = {**dict.fromkeys((*REDUCTIONS, "cat", "stack", "unbind"), 0), "split": 1, "chunk": 1}


def dropped_calls(source: Source, *names: str) -> Iterator[Change]:
    for call in source.calls(*names):
        if tensor := receiver(call):
            yield Change(call, source.text(tensor))


def _other_axes(axis: int) -> list[int]:
    if axis < 0:
        return [0, 1, -2 if axis == -1 else -1]
    return [other for other in (axis - 1, axis + 1) if other >= 0]


def _wrong_axis(node: ast.expr) -> Iterator[Change]:
    if (axis := integer(node)) is not None:
        for other in _other_axes(axis):
            yield Change(node, str(other))


def _dims(source: Source) -> Iterator[tuple[ast.Call, ast.expr | ast.keyword]]:
    for call in source.calls():
        for keyword in call.keywords:
            if keyword.arg in ("dim", "axis"):
                yield call, keyword
        position = DIM_POSITION.get(called(call))
        arguments = arguments_after_receiver(call)
        if position is not None and position < len(arguments) and integer(arguments[position]) is not None:
            yield call, arguments[position]


def dropped_transpose(source: Source) -> Iterator[Change]:
    yield from dropped_calls(source, "transpose", "permute", "t")
    for node in source.nodes:
        if isinstance(node, ast.Attribute) and node.attr in ("T", "mT"):
            yield Change(node, source.text(node.value))


def wrong_transpose(source: Source) -> Iterator[Change]:
    for call in source.calls("transpose"):
        axes = arguments_after_receiver(call)
        taken = [source.text(axis) for axis in axes]
        for axis in axes:
            yield from (change for change in _wrong_axis(axis) if change.text not in taken)
    for call in source.calls("permute"):
        for first, second in itertools.pairwise(arguments_after_receiver(call)):
            yield source.swapped(call, first, second)


def dropped_squeeze(source: Source) -> Iterator[Change]:
    yield from dropped_calls(source, "squeeze", "unsqueeze")


def wrong_squeeze(source: Source) -> Iterator[Change]:
    for call in source.calls("squeeze", "unsqueeze", "flatten"):
        for axis in arguments_after_receiver(call):
            yield from _wrong_axis(axis)
            if called(call) != "unsqueeze":
                yield source.without(call, axis)


def dropped_reshape(source: Source) -> Iterator[Change]:
    yield from dropped_calls(source, "flatten", *RESHAPES)


def dropped_contiguous(source: Source) -> Iterator[Change]:
    yield from dropped_calls(source, "contiguous")


def swapped_view_arguments(source: Source) -> Iterator[Change]:
    for call in source.calls(*RESHAPES):
        for first, second in itertools.pairwise(arguments_after_receiver(call)):
            yield source.swapped(call, first, second)


def wrong_view_argument(source: Source) -> Iterator[Change]:
    for call in source.calls(*RESHAPES):
        sizes = arguments_after_receiver(call)
        for size in sizes:
            if len(sizes) > 1:
                yield source.without(call, size)
            if (number := integer(size)) and number > 1:
                yield Change(size, str(number // 2))
            if isinstance(size, ast.BinOp):
                yield Change(size, source.text(size.left))


def wrong_dim(source: Source) -> Iterator[Change]:
    for _, dim in _dims(source):
        yield from _wrong_axis(dim.value if isinstance(dim, ast.keyword) else dim)


def dropped_dim(source: Source) -> Iterator[Change]:
    for call, dim in _dims(source):
        yield source.without(call, dim)


def dropped_keepdim(source: Source) -> Iterator[Change]:
    for call in source.calls():
        for keyword in call.keywords:
            if keyword.arg in ("keepdim", "keepdims"):
                yield source.without(call, keyword)


def size_of_wrong_axis(source: Source) -> Iterator[Change]:
    for node in source.nodes:
        match node:
            case ast.Call(func=ast.Attribute(attr="size"), args=[axis]):
                yield from _wrong_axis(axis)
            case ast.Subscript(value=ast.Attribute(attr="shape"), slice=axis):
                yield from _wrong_axis(axis)


def wrong_index(source: Source) -> Iterator[Change]:
    """`x[0]` or `x[0, :]` for `x[:, 0]`, or a `None` left out."""
    for node in source.nodes:
        match node:
            case ast.Subscript(value=value, slice=ast.Tuple(elts=[first, second, *rest]), ctx=ast.Load()):
                given = [first, second, *rest]
                orders = [[second, first, *rest], [part for part in given if source.text(part) != "None"]]
                if source.text(first) in (":", "..."):
                    orders.append([second, *rest])
                for parts in orders:
                    yield Change(node, f"{source.text(value)}[{', '.join(map(source.text, parts))}]")


KINDS = (
    dropped_transpose,
    wrong_transpose,
    dropped_squeeze,
    wrong_squeeze,
    dropped_reshape,
    dropped_contiguous,
    swapped_view_arguments,
    wrong_view_argument,
    wrong_dim,
    dropped_dim,
    dropped_keepdim,
    size_of_wrong_axis,
    wrong_index,
)
