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
from ..places import LIBRARY, USER, Places
from .recorder import Recorder
from .records import Construct, Op, Opaque, Value, inputs_of
from .spelling import importable_name
from .tensors import ATOMS

SYMBOLS = {ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/", ast.FloorDiv: "//", ast.Mod: "%"}
SYMBOLS.update({ast.Pow: "**", ast.MatMult: "@", ast.BitAnd: "&", ast.BitOr: "|"})
SAFE_BUILTINS = (len, int, float, bool, sum, min, max, round, iter, list, tuple, sorted)


class Statements:
    def __init__(self, recorder: Recorder, places: Places, layer_value: Any) -> None:
        self.recorder, self.places = recorder, places
        self._layer_value = layer_value

    def failing_op(self, frames: list[tuple[FrameType, int]], nearest_key: str) -> Op | None:
        """The user's innermost expression if a repro can spell it, else the first deeper one that it can."""
        owners = [self.places[frame.f_code.co_filename] for frame, _ in frames]
        if USER not in owners:
            return None
        start = len(owners) - 1 - owners[::-1].index(USER)
        for index in range(start, len(frames)):
            if owners[index] not in (USER, LIBRARY):
                continue
            frame, offset = frames[index]
            try:
                form, target, args, kwargs = self._parts(failing_node(self.places, frame, offset), frame)
                if form == "getitem" and isinstance(args[0], dict):
                    args[0] = {
                        key: args[0][key] for key in ([nearest_key] if nearest_key else list(args[0])[:1])
                    }
                op = self.recorder.begin(form, target, [], {}, None)
                op.args = [self._spellable(arg) for arg in args]
                op.kwargs = {key: self._spellable(arg) for key, arg in kwargs.items()}
            except CannotEvaluate:
                continue
            # Any other call could do anything, such as delete a file, and is no business of a graph's.
            if form in ("call", "method") and not inputs_of(op) and not _is_torchs(target):
                continue
            above = [(it.f_code, at) for it, at in reversed(frames[: index + 1])]
            op.sites = above[:1] + [site for site in above[1:] if self.places[site[0].co_filename] == USER]
            op.scope = 0
            return op
        return None

    def _parts(self, node: Any, frame: FrameType) -> tuple[str, Any, list[Any], dict[str, Any]]:
        if isinstance(node, ast.Subscript) and isinstance(node.ctx, ast.Load):
            return "getitem", "getitem", [evaluate(node.value, frame), evaluate(node.slice, frame)], {}
        if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Load):
            return "attribute", node.attr, [evaluate(node.value, frame)], {}
        if isinstance(node, ast.BinOp) and type(node.op) in SYMBOLS:
            return (
                "operator",
                SYMBOLS[type(node.op)],
                [evaluate(node.left, frame), evaluate(node.right, frame)],
                {},
            )
        if not isinstance(node, ast.Call):
            raise CannotEvaluate
        args = evaluate(ast.List(node.args, ast.Load()), frame)
        keys = [keyword.arg and ast.Constant(keyword.arg) for keyword in node.keywords]
        kwargs = evaluate(ast.Dict(keys, [keyword.value for keyword in node.keywords]), frame)  # type: ignore[arg-type]
        callee = evaluate(node.func, frame)
        if isinstance(callee, torch.nn.Module):
            return "call", self._spellable(callee), args, kwargs
        owner = evaluate(node.func.value, frame) if isinstance(node.func, ast.Attribute) else None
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
        if type(thing) in (list, tuple) and len(thing) <= 256:
            return type(thing)(self._spellable(item, depth) for item in thing)
        if isinstance(thing, dict) and len(thing) <= 1024:
            return {self._spellable(key, depth): self._spellable(item, depth) for key, item in thing.items()}
        frozen = (
            isinstance(thing, torch.nn.Module) and self._layer_value(thing)
        ) or self.recorder.tensors.freeze(thing)
        if isinstance(frozen, Opaque) or depth > 2:
            raise CannotEvaluate
        if frozen is not thing or type(thing) in ATOMS or isinstance(thing, (Value, torch.memory_format)):
            return frozen
        if (inspect.ismodule(thing) or importable_name(thing)) and not self._is_users(thing):
            return thing
        kind = type(thing)
        if self._is_users(kind) or not importable_name(kind) or not inspect.isfunction(kind.__init__):
            raise CannotEvaluate
        given = {}
        for name, parameter in list(inspect.signature(kind.__init__).parameters.items())[1:]:
            if name in getattr(thing, "__dict__", ()):
                given[name] = self._spellable(vars(thing)[name], depth + 1)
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
