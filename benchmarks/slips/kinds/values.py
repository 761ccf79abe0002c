"""Slips in which a value of the wrong type, or the wrong value, goes on."""

import ast
import difflib
import itertools
from collections.abc import Iterator

from benchmarks.slips.kinds.axes import dropped_calls
from benchmarks.slips.source import Change, Source, called, integer

CASTS = ("float", "long", "bool", "double", "type_as", "astype", "from_numpy")
OTHER_TYPES = {"long": "float", "float": "long", "bool": "float", "float32": "float64", "int64": "int32"}
LOOKALIKES = {
    "cat": "stack",
    "stack": "cat",
    "squeeze": "unsqueeze",
    "unsqueeze": "squeeze",
    "matmul": "mul",
    "argmax": "max",
    "split": "chunk",
    "chunk": "split",
    "tensor": "Tensor",
    "BatchNorm1d": "BatchNorm2d",
    "BatchNorm2d": "BatchNorm1d",
    "Conv1d": "Conv2d",
    "ConvTranspose2d": "Conv2d",
    "LSTM": "GRU",
    "GRU": "LSTM",
    "ModuleList": "Sequential",
    "CrossEntropyLoss": "BCEWithLogitsLoss",
}


def dropped_cast(source: Source) -> Iterator[Change]:
    yield from dropped_calls(source, *CASTS)
    for call in source.calls():
        for keyword in call.keywords:
            if keyword.arg == "dtype":
                yield source.without(call, keyword)


def wrong_cast(source: Source) -> Iterator[Change]:
    for node in source.nodes:
        if isinstance(node, ast.Attribute) and node.attr in OTHER_TYPES:
            yield Change(node, f"{source.text(node.value)}.{OTHER_TYPES[node.attr]}")


def wrong_function(source: Source) -> Iterator[Change]:
    for call in source.calls(*LOOKALIKES):
        if isinstance(call.func, ast.Attribute):
            yield Change(call.func, f"{source.text(call.func.value)}.{LOOKALIKES[called(call)]}")


def wrong_variable(source: Source) -> Iterator[Change]:
    """One of the two variables that the function set last, in place of an argument or a result."""
    for function in source.nodes:
        if not isinstance(function, ast.FunctionDef) or function.name == "__init__":
            continue
        names = [node for node in ast.walk(function) if isinstance(node, ast.Name)]
        stores = sorted((name.lineno, name.id) for name in names if isinstance(name.ctx, ast.Store))
        unlike = {"self", "_", *map(called, ast.walk(function))}
        for name in names:
            known = [argument.arg for argument in function.args.args[:2]]
            known += [stored for line, stored in stores if line < name.lineno]
            parent = source.parents[name]
            is_argument = isinstance(parent, ast.Call) and name in parent.args
            if (is_argument or isinstance(parent, ast.Return)) and name.id in known:
                others = [other for other in reversed(known) if other not in (name.id, *unlike)]
                yield from (Change(name, other) for other in list(dict.fromkeys(others))[:2])


def wrong_attribute(source: Source) -> Iterator[Change]:
    """`self.fc1` for `self.fc2`."""
    for owner in source.nodes:
        if not isinstance(owner, ast.ClassDef):
            continue
        uses = [
            node
            for node in ast.walk(owner)
            if isinstance(node, ast.Attribute) and source.text(node.value) == "self"
        ]
        defined = {use.attr for use in uses if isinstance(use.ctx, ast.Store)}
        for use in uses:
            if isinstance(use.ctx, ast.Load) and use.attr in defined:
                for other in difflib.get_close_matches(use.attr, sorted(defined - {use.attr}), 2, 0.5):
                    yield Change(use, f"self.{other}")


def missing_return(source: Source) -> Iterator[Change]:
    for node in source.nodes:
        if isinstance(node, ast.Return) and node.value:
            yield Change(node, source.text(node.value) if isinstance(node.value, ast.Call) else "")


def tuple_not_unpacked(source: Source) -> Iterator[Change]:
    for node in source.nodes:
        match node:
            case ast.Assign(targets=[ast.Tuple(elts=parts) as target], value=ast.Call()):
                for part in parts:
                    if isinstance(part, ast.Name) and part.id != "_":
                        yield Change(target, part.id)
            case ast.Subscript(value=ast.Call() as call, slice=index) if integer(index) is not None:
                yield Change(node, source.text(call))


def unpacked_in_wrong_order(source: Source) -> Iterator[Change]:
    for node in source.nodes:
        match node:
            case ast.Assign(targets=[ast.Tuple() as whole]) | ast.Return(value=ast.Tuple() as whole):
                for first, second in itertools.pairwise(whole.elts):
                    parts = [{first: second, second: first}.get(part, part) for part in whole.elts]
                    yield Change(whole, ", ".join(map(source.text, parts)))


def dropped_layer(source: Source) -> Iterator[Change]:
    for call in source.calls():
        is_layer = source.text(call.func) == f"self.{called(call)}" and len(call.args) == 1
        if is_layer or (call.args and "pool" in called(call)):
            yield Change(call, source.text(call.args[0]))


def dropped_detach(source: Source) -> Iterator[Change]:
    yield from dropped_calls(source, "detach", "item", "clone")


def written_in_place(source: Source) -> Iterator[Change]:
    for node in source.nodes:
        match node:
            case ast.Assign(targets=[target], value=ast.BinOp(left=left, op=ast.Add(), right=right)):
                if source.text(target) == source.text(left):
                    yield Change(node, f"{source.text(target)} += {source.text(right)}")


KINDS = (
    dropped_cast,
    wrong_cast,
    wrong_function,
    wrong_variable,
    wrong_attribute,
    missing_return,
    tuple_not_unpacked,
    unpacked_in_wrong_order,
    dropped_layer,
    dropped_detach,
    written_in_place,
)
