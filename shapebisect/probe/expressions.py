"""Finds the expression that a frame failed in, and evaluates its operands where that is harmless."""

from __future__ import annotations

import ast
import difflib
import itertools
import linecache
import re
import sys
import warnings
from types import FrameType
from typing import Any

from .places import USER, Places, line_of

_PURE_BUILTINS = (len, int, float, bool, str, tuple, min, max, abs, round, range, sum)
_OPERATIONS = (ast.Call, ast.Subscript, ast.BinOp, ast.UnaryOp, ast.Compare, ast.Attribute, ast.AugAssign)


class CannotEvaluate(Exception):
    pass


def failing_node(places: Places, frame: FrameType, offset: int) -> ast.AST | None:
    code = frame.f_code
    if places[code.co_filename] == USER:
        key, shift = places.source_of(code)
        text = places.text(key)
    else:
        text, shift = "".join(linecache.getlines(code.co_filename)), 0
    try:
        nodes = [node for node in ast.walk(ast.parse(text)) if isinstance(node, _OPERATIONS)]
    except (SyntaxError, ValueError):
        return None
    if hasattr(code, "co_positions"):
        first, last, start, end = next(itertools.islice(code.co_positions(), offset // 2, None))
        if first is None or last is None or start is None:
            return None
        # A method call may begin before its instruction does. What begins after it is only the end of
        # the body of a `for` or `with`, whose instructions span the whole statement.
        around = [
            node
            for node in nodes
            if (node.end_lineno, node.end_col_offset) == (last + shift, end)
            and (node.lineno, node.col_offset) <= (first + shift, start)
        ]
        return max(reversed(around), key=lambda node: (node.lineno, node.col_offset), default=None)
    # Before Python 3.11 only the line is known; its outermost operation is the best guess.
    line = line_of((code, offset)) + shift
    return next((node for node in nodes if node.lineno == line), None)


def evaluate(node: Any, frame: FrameType) -> Any:
    """The value of an operand. It is computed a second time, so it may call nothing with side effects."""
    for inner in ast.walk(node):
        if isinstance(inner, (ast.Await, ast.Yield, ast.YieldFrom)):
            raise CannotEvaluate
        if isinstance(inner, ast.Call) and not _is_pure(evaluate(inner.func, frame)):
            raise CannotEvaluate
    if type(node).__name__ == "Index":  # before Python 3.9
        node = node.value
    # Subscripting an object that returns its key evaluates slices too.
    echo = ast.Subscript(ast.Name("__echo__", ast.Load()), node, ast.Load())
    expression = echo if isinstance(node, (ast.Slice, ast.Tuple)) else node
    try:
        code = compile(ast.fix_missing_locations(ast.Expression(expression)), "<operand>", "eval")
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # the user has seen them once
            return eval(code, {**frame.f_globals, **frame.f_locals, "__echo__": _Echo()})
    except Exception as error:
        raise CannotEvaluate from error


class _Echo:
    def __getitem__(self, key: Any) -> Any:
        return key


def _is_pure(function: Any) -> bool:
    name = getattr(function, "__name__", "")
    if any(function is builtin for builtin in _PURE_BUILTINS):
        return True
    if name.endswith("_") or name in ("save", "load", "backward", "step"):
        return False
    lineage = (
        type(getattr(function, "__self__", None) or function).__mro__ if not _on_tensor(function) else ()
    )
    module = getattr(function, "__module__", None) or ""
    return (
        _on_tensor(function)
        or module == "torch"
        or module.startswith(("torch.nn", "torch._C", "torch.functional", "torch.distributions", "math"))
        or any(kind.__module__ == "torch.nn.modules.module" for kind in lineage)
    )


def _on_tensor(function: Any) -> bool:
    return any(kind.__name__ == "Tensor" for kind in type(getattr(function, "__self__", None)).__mro__)


def missing_name(
    error: BaseException, places: Places, frame: FrameType, offset: int
) -> dict[str, Any] | None:
    """For a key, attribute or name that does not exist: what was asked for, and the nearest that does."""
    wanted = getattr(error, "name", None)
    if isinstance(error, KeyError) and error.args:
        node = failing_node(places, frame, offset)
        node = node.target if isinstance(node, ast.AugAssign) else node
        if not isinstance(node, ast.Subscript):
            return None
        try:
            kind, wanted, present = "key", error.args[0], list(evaluate(node.value, frame).keys())
        except Exception:
            return None
    elif isinstance(error, AttributeError) and wanted:
        kind, present = "attribute", dir(getattr(error, "obj", None))
    elif isinstance(error, NameError) and wanted:
        kind, present = "name", [*frame.f_locals, *frame.f_globals]
    elif isinstance(error, ImportError) and places[frame.f_code.co_filename] == USER:
        absent = re.match(r"cannot import name '(\w+)' from '([\w.]+)'", str(error))
        if absent is None:
            return None
        kind, wanted, present = "name", absent.group(1), dir(sys.modules.get(absent.group(2)))
    else:
        return None
    names = [name for name in present if isinstance(name, str) and not name.startswith("__")]
    if not isinstance(wanted, str):
        return None
    nearest = difflib.get_close_matches(wanted, names, n=1, cutoff=0.5)
    return {
        "kind": kind,
        "wanted": wanted,
        "nearest": "".join(nearest),
        "present": names[:8] if kind == "key" else [],
    }
