"""Makes an op of the expression that failed, when the mode saw no op fail.

That covers a library's own Python check, an extension's function, arguments that torch cannot parse, and
a missing key, all in the spelling of whoever wrote the line.
"""

from __future__ import annotations

import ast
import inspect
from types import FrameType
from typing import Any

import torch

from ..expressions import CannotEvaluate, evaluate, failing_node
from ..incident import Incident
from ..passive import UsersCode, attributes, without_users_code
from ..places import LIBRARY, USER
from .layers import Layers
from .recorder import Recorder
from .records import Construct, Op, Opaque, TracedValue, inputs_of
from .spelling import importable_name
from .tensors import ATOMS

SHORTEST_SECRET, MOST_ITEMS, MOST_KEYS, DEEPEST = 8, 256, 1024, 2
SYMBOLS = {ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/", ast.FloorDiv: "//", ast.Mod: "%"}
SYMBOLS.update({ast.Pow: "**", ast.MatMult: "@", ast.BitAnd: "&", ast.BitOr: "|"})
SAFE_BUILTINS = (len, int, float, bool, sum, min, max, round, iter, list, tuple, sorted)


class Statements:
    def __init__(self, recorder: Recorder, layers: Layers, incident: Incident) -> None:
        self.recorder, self.places, self.layers, self.incident = recorder, recorder.places, layers, incident
        self._public_text = ""

    def failing_op(self) -> Op | None:
        """The user's innermost expression if a repro can spell it, else the first deeper one that it can."""
        frames = self.incident.frames
        owners = [self.places[frame.f_code.co_filename] for frame, _ in frames]
        if USER not in owners:
            return None
        start = len(owners) - 1 - owners[::-1].index(USER)
        for index in range(start, len(frames)):
            if owners[index] not in (USER, LIBRARY):
                continue
            try:
                op = self._op_at(*frames[index])
            except (CannotEvaluate, UsersCode):
                continue
            # Any other call could do anything, such as delete a file, and is no business of a graph's.
            if op.form not in ("call", "method") or inputs_of(op) or _is_torchs(op.target):
                op.sites, op.scope = self.places.sites_among(frames[: index + 1]), 0
                return op
        return None

    def _op_at(self, frame: FrameType, offset: int) -> Op:
        node = failing_node(self.places, frame, offset)
        self._public_text = self.incident.failure["message"] + (ast.dump(node) if node else "")
        with without_users_code(self.places):
            form, target, args, kwargs = self._parts(node, frame)
            if form == "getitem" and issubclass(type(args[0]), dict):
                args[0] = self._keys_only(args[0])
            op = self.recorder.begin(form, target, [], {})
            op.args = [self._spellable(arg) for arg in args]
            op.kwargs = {key: self._spellable(arg) for key, arg in kwargs.items()}
        return op

    def _keys_only(self, table: dict[object, object]) -> dict[object, int]:
        """A lookup fails whatever the values are, and one of them may be a password."""
        missing = self.incident.facts.get("missing")
        nearest = missing["nearest"] if missing else ""
        self._public_text += nearest
        return dict.fromkeys([nearest] if nearest else list(dict.keys(table))[:1], 0)

    def _parts(self, node: Any, frame: FrameType) -> tuple[str, Any, list[Any], dict[str, Any]]:
        def value(part: ast.AST) -> Any:
            return evaluate(part, frame, self.places)

        if isinstance(node, ast.Subscript) and isinstance(node.ctx, ast.Load):
            return "getitem", "getitem", [value(node.value), value(node.slice)], {}
        if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Load):
            return "attribute", node.attr, [value(node.value)], {}
        if isinstance(node, ast.BinOp) and type(node.op) in SYMBOLS:
            return "operator", SYMBOLS[type(node.op)], [value(node.left), value(node.right)], {}
        if not isinstance(node, ast.Call):
            raise CannotEvaluate
        args = value(ast.List(node.args, ast.Load()))
        keys = [keyword.arg and ast.Constant(keyword.arg) for keyword in node.keywords]
        kwargs = value(ast.Dict(keys, [keyword.value for keyword in node.keywords]))  # type: ignore[arg-type]
        callee = value(node.func)
        if isinstance(callee, torch.nn.Module):
            return "call", self._spellable(callee), args, kwargs
        owner = value(node.func.value) if isinstance(node.func, ast.Attribute) else None
        receiver = owner if isinstance(owner, torch.nn.Module) else getattr(callee, "__self__", None)
        is_instance = (
            receiver is not None and not inspect.ismodule(receiver) and not inspect.isclass(receiver)
        )
        if is_instance and isinstance(node.func, ast.Attribute):
            return "method", node.func.attr, [receiver, *args], kwargs
        name = importable_name(callee) or ""
        unsafe = name.startswith("builtins.") and not any(callee is safe for safe in SAFE_BUILTINS)
        if not name or unsafe or self._is_users(callee) or name.endswith(("save", "load")):
            raise CannotEvaluate
        return "call", callee, args, kwargs

    def _is_users(self, thing: Any) -> bool:
        file = getattr(inspect.getmodule(thing), "__file__", None)
        return bool(self.places[file] == USER) if file else getattr(thing, "__module__", "") == "__main__"

    def _spellable(self, thing: Any, depth: int = 0) -> Any:
        """The frozen form of an operand; an installed object is built again from its attributes."""
        kind = type(thing)
        if kind is str and len(thing) >= SHORTEST_SECRET and thing not in self._public_text:
            return "text"  # neither the expression nor the error shows it, so nor does a repro
        if kind in (list, tuple) and len(thing) <= MOST_ITEMS:
            return kind(self._spellable(item, depth) for item in thing)
        if issubclass(kind, dict) and dict.__len__(thing) <= MOST_KEYS:
            return {key: self._spellable(item, depth) for key, item in dict.items(thing)}
        is_module = issubclass(kind, torch.nn.Module)
        frozen = (is_module and self.layers.closed(thing)) or self.recorder.tensors.freeze(thing)
        if depth > DEEPEST or (is_module and type(frozen) is Opaque):
            raise CannotEvaluate
        if kind in ATOMS or kind in (TracedValue, torch.memory_format):
            return thing
        if frozen is not thing and type(frozen) is not Opaque:
            return frozen
        if (inspect.ismodule(thing) or importable_name(thing)) and not self._is_users(thing):
            return thing
        if self._is_users(kind) or not importable_name(kind) or not inspect.isfunction(kind.__init__):
            raise CannotEvaluate
        given = {}
        for name, parameter in list(inspect.signature(kind.__init__).parameters.items())[1:]:
            if name in attributes(thing):
                given[name] = self._spellable(attributes(thing)[name], depth + 1)
            elif parameter.default is parameter.empty:
                raise CannotEvaluate
        if "logits" in given:  # a distribution caches `probs` beside it, and takes only one of the two
            given.pop("probs", None)
        return Construct(kind, **given)


def _is_torchs(callee: Any) -> bool:
    name = (callable(callee) and importable_name(callee)) or ""
    return name.startswith("torch.") and not name.startswith(
        ("torch.hub", "torch.distributed.", "torch.utils.cpp")
    )
