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

from .passive import UsersCode, attributes, without_users_code
from .places import USER, Places, line_of
from .protocol import MissingEntry

_PURE_BUILTINS = (len, int, float, bool, str, tuple, min, max, abs, round, range, sum)
_PURE_MODULES = ("torch.nn.functional", "torch._C", "torch.functional", "torch.distributions", "math")
_EFFECTS = (
    "save",
    "load",
    "backward",
    "set_",
    "manual_seed",
    "seed",
    "use_",
    "register_",
    "retain_",
    "compile",
)
_READ_A_MODULE = ("parameters", "named_parameters", "buffers", "children", "modules", "state_dict")
_IMPURE = (ast.Await, ast.Yield, ast.YieldFrom)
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


def evaluate(node: Any, frame: FrameType, places: Places) -> Any:
    """The value of an operand. It is computed a second time, so it may call nothing with side effects."""
    for inner in ast.walk(node):
        if isinstance(inner, _IMPURE):
            raise CannotEvaluate
        if isinstance(inner, ast.Call):
            keywords = {keyword.arg for keyword in inner.keywords}
            if keywords & {"out", "inplace"} or not _is_pure(evaluate(inner.func, frame, places), places):
                raise CannotEvaluate
    if type(node).__name__ == "Index":  # before Python 3.9
        node = node.value
    # Subscripting an object that returns its key evaluates slices too.
    echo = ast.Subscript(ast.Name("__echo__", ast.Load()), node, ast.Load())
    expression = echo if isinstance(node, (ast.Slice, ast.Tuple)) else node
    names = {**frame.f_globals, **frame.f_locals, "__echo__": _Echo()}
    used = [names.get(inner.id) for inner in ast.walk(node) if isinstance(inner, ast.Name)]
    if any(hasattr(type(thing), "__next__") for thing in used):  # it would be used up
        raise CannotEvaluate
    try:
        code = compile(ast.fix_missing_locations(ast.Expression(expression)), "<operand>", "eval")
        with warnings.catch_warnings(), without_users_code(places):
            warnings.simplefilter("ignore")  # the user has seen them once
            return eval(code, names)
    except (Exception, UsersCode) as error:
        raise CannotEvaluate from error


class _Echo:
    def __getitem__(self, key: Any) -> Any:
        return key


def _is_pure(function: Any, places: Places) -> bool:
    if any(function is builtin for builtin in _PURE_BUILTINS):
        return True
    if _is_a(function, "Module"):
        return _changes_no_state(function)
    try:
        with without_users_code(places):
            name, owner = getattr(function, "__name__", ""), getattr(function, "__self__", None)
            module = getattr(function, "__module__", None) or ""
    except UsersCode:
        return False
    if name.endswith("_") or name.startswith(_EFFECTS):
        return False
    if _is_a(owner, "Module"):
        return name in _READ_A_MODULE
    builds_a_layer = isinstance(function, type) and module.startswith("torch.nn.")
    return builds_a_layer or _is_a(owner, "Tensor") or module == "torch" or module.startswith(_PURE_MODULES)


def _is_a(thing: object, name: str) -> bool:
    return any(kind.__name__ == name and kind.__module__.startswith("torch") for kind in type(thing).__mro__)


def _changes_no_state(module: object) -> bool:
    """Whether it is made of torch's own layers, none of which updates its statistics or works in place."""
    state = attributes(module)
    updates = state.get("training") and state.get("track_running_stats")
    if updates or state.get("inplace") or not type(module).__module__.startswith("torch.nn.modules."):
        return False
    return all(_changes_no_state(part) for part in state["_modules"].values() if part is not None)


def missing_name(error: BaseException, places: Places, frame: FrameType, offset: int) -> MissingEntry | None:
    """For a key, attribute or name that does not exist: what was asked for, and the nearest that does."""
    present: list[Any] | None
    wanted = getattr(error, "name", None) if isinstance(error, (AttributeError, NameError)) else None
    if isinstance(error, KeyError) and error.args:
        kind, wanted, present = "key", error.args[0], _keys(places, frame, offset)
    elif isinstance(error, AttributeError) and wanted:
        kind, present = "attribute", _dir(getattr(error, "obj", None), places)
    elif isinstance(error, NameError) and wanted:
        kind, present = "name", [*frame.f_locals, *frame.f_globals]
    elif isinstance(error, ImportError) and places[frame.f_code.co_filename] == USER:
        absent = re.match(r"cannot import name '(\w+)' from '([\w.]+)'", str(error))
        if absent is None:
            return None
        kind, wanted, present = "name", absent.group(1), _dir(sys.modules.get(absent.group(2)), places)
    else:
        return None
    if present is None or type(wanted) is not str:
        return None
    names = [name for name in present if type(name) is str and not name.startswith("__")]
    nearest = difflib.get_close_matches(wanted, names, n=1, cutoff=0.5)
    return MissingEntry(
        kind=kind, wanted=wanted, nearest="".join(nearest), present=names[:8] if kind == "key" else []
    )


def _keys(places: Places, frame: FrameType, offset: int) -> list[object] | None:
    node = failing_node(places, frame, offset)
    if isinstance(node, ast.AugAssign):
        node = node.target
    if not isinstance(node, ast.Subscript):
        return None
    try:
        mapping = evaluate(node.value, frame, places)
        with without_users_code(places):
            return list(mapping.keys())
    except (Exception, UsersCode):
        return None


def _dir(thing: object, places: Places) -> list[Any]:
    try:
        with without_users_code(places):
            return dir(thing)
    except (Exception, UsersCode):
        return [*attributes(thing), *attributes(type(thing))]
