"""Slips in a size: of a layer, of a parameter, of the data, or one that a caller hands down."""

import ast
import itertools
import re
from collections.abc import Iterator

from benchmarks.slips.source import Change, Source, called, integer

WINDOWED = re.compile(r"Conv(Transpose)?\dd|(Max|Avg)Pool\dd|(max|avg)_pool\dd")
# Each layer, and how many of its first arguments are widths.
WIDTHS = {
    re.compile(r"Linear|Embedding|Conv(Transpose)?\dd|LSTM(Cell)?|GRU(Cell)?|RNN"): 2,
    re.compile(r"(Batch|Layer|RMS|Instance)Norm(\dd)?"): 1,
}
WINDOW_KEYWORDS = ("kernel_size", "stride", "padding", "output_padding", "scale_factor")
FLAGS = ("batch_first", "bidirectional", "num_layers", "groups", "reduction", "drop_last", "collate_fn")
FACTORIES = ("zeros", "ones", "empty", "full", "rand", "randn", "randint", "arange", "eye", "normal")
SIZE_NAME = re.compile(r"dim|size|hid|emb|chan|feat|width|class|vocab|head|planes|^n_|^d_|len|token", re.I)


def other_numbers(number: int) -> list[int]:
    if number < 4:
        return [other for other in (1, 3) if other != number and number > 0]
    return [number // 2, number * 2, number - 1]


def _width_count(call: ast.Call) -> int:
    return next((count for layer, count in WIDTHS.items() if layer.fullmatch(called(call))), 0)


def _size_names_near(source: Source, node: ast.expr) -> list[str]:
    """What the arguments of the other calls in this function call their sizes."""
    function = source.around(node, ast.FunctionDef)
    names = {
        source.text(argument)
        for call in source.calls()
        for argument in (*call.args, *(keyword.value for keyword in call.keywords))
        if isinstance(argument, ast.Name | ast.Attribute)
        and SIZE_NAME.search(source.text(argument))
        and called(call) != "super"
        and source.around(call, ast.FunctionDef) is function
    }
    return sorted(names)


def _wrong_size(source: Source, size: ast.expr) -> Iterator[Change]:
    """Another number, a factor or a term forgotten, or a neighbour's name."""
    if (number := integer(size)) is not None:
        yield from (Change(size, str(other)) for other in other_numbers(number))
    elif isinstance(size, ast.BinOp):
        kept = size.right if integer(size.left) is not None else size.left
        yield Change(size, source.text(kept))
    elif isinstance(size, ast.Name | ast.Attribute) and SIZE_NAME.search(source.text(size)):
        yield from (Change(size, name) for name in _size_names_near(source, size))
    elif isinstance(size, ast.Tuple):
        for part in size.elts:
            yield from _wrong_size(source, part)


def _in_dataset(source: Source, node: ast.AST) -> bool:
    owner = source.around(node, ast.ClassDef)
    return owner is not None and any(getattr(part, "name", "") == "__getitem__" for part in owner.body)


def wrong_width_in_layer(source: Source) -> Iterator[Change]:
    for call in source.calls():
        for width in call.args[: _width_count(call)]:
            yield from _wrong_size(source, width)


def swapped_layer_arguments(source: Source) -> Iterator[Change]:
    for call in source.calls():
        if _width_count(call) == 2 and len(call.args) >= 2:
            yield source.swapped(call, call.args[0], call.args[1])


def wrong_width_in_tensor(source: Source) -> Iterator[Change]:
    for call in source.calls(*FACTORIES):
        if not _in_dataset(source, call):
            for size in call.args:
                yield from _wrong_size(source, size)


def wrong_width_in_dataset(source: Source) -> Iterator[Change]:
    for call in source.calls():
        if _in_dataset(source, call) and called(call) != "range":
            for size in (*call.args, *(keyword.value for keyword in call.keywords)):
                yield from _wrong_size(source, size)


def wrong_width_from_caller(source: Source) -> Iterator[Change]:
    for call in source.calls():
        builds_own_class = isinstance(call.func, ast.Name) and call.func.id[0].isupper()
        if builds_own_class or called(call) == "add_argument":
            for size in (*call.args, *(keyword.value for keyword in call.keywords)):
                yield from _wrong_size(source, size)


def wrong_size_in_variable(source: Source) -> Iterator[Change]:
    for node in source.nodes:
        match node:
            case ast.Assign(targets=[target], value=value) if SIZE_NAME.search(source.text(target)):
                yield from _wrong_size(source, value)


def wrong_padding_or_stride(source: Source) -> Iterator[Change]:
    for call in source.calls():
        numbers = call.args[max(_width_count(call), 1) :] if WINDOWED.fullmatch(called(call)) else []
        for keyword in call.keywords:
            if keyword.arg in WINDOW_KEYWORDS:
                numbers.append(keyword.value)
                yield source.without(call, keyword)
        for node in numbers:
            if (number := integer(node)) is not None:
                yield Change(node, str(number + 1))
                yield Change(node, str(abs(number - 1)))


def dropped_flag(source: Source) -> Iterator[Change]:
    for call in source.calls():
        for keyword in call.keywords:
            if keyword.arg in FLAGS:
                yield source.without(call, keyword)


def off_by_one(source: Source) -> Iterator[Change]:
    for node in source.nodes:
        match node:
            case ast.BinOp(left=left, op=ast.Add() | ast.Sub(), right=right) if integer(right) == 1:
                yield Change(node, source.text(left))
            case ast.Slice(lower=lower, upper=upper):
                for bound in filter(None, (lower, upper)):
                    if integer(bound) in (1, -1):
                        yield Change(node, source.text(node).replace(source.text(bound), "", 1))
                    elif isinstance(bound, ast.Name | ast.Attribute):
                        yield Change(bound, f"{source.text(bound)} - 1")
            case ast.Call(args=[end]) if called(node) in ("arange", "range") and integer(end) is None:
                yield Change(node, f"{source.text(node.func)}(1, {source.text(end)})")


def true_division(source: Source) -> Iterator[Change]:
    for node in source.nodes:
        if isinstance(node, ast.BinOp) and isinstance(node.op, ast.FloorDiv):
            yield Change(node, source.text(node).replace("//", "/"))


def swapped_call_arguments(source: Source) -> Iterator[Change]:
    for call in source.calls():
        own = source.text(call.func).startswith("self.") or isinstance(call.func, ast.Name)
        if own and called(call) not in ("super", "isinstance", "print", "range"):
            for first, second in itertools.pairwise(call.args):
                yield source.swapped(call, first, second)


KINDS = (
    wrong_width_in_layer,
    swapped_layer_arguments,
    wrong_width_in_tensor,
    wrong_width_in_dataset,
    wrong_width_from_caller,
    wrong_size_in_variable,
    wrong_padding_or_stride,
    dropped_flag,
    off_by_one,
    true_division,
    swapped_call_arguments,
)
