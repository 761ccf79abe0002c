"""Notes the call that built each module of an installed class, so that a repro can build it again."""

from __future__ import annotations

import copy
import functools
import inspect
import sys
from types import FrameType
from typing import TYPE_CHECKING, Any

from torch import nn

from ..passive import attributes
from ..places import USER
from .patches import Patches
from .recorder import Recorder, is_compiling
from .records import Construct, Notes, Op, Opaque
from .recovered import recover_arguments

if TYPE_CHECKING:
    from .records import Call

CONTAINERS = (nn.Sequential, nn.ModuleList, nn.ModuleDict, nn.Identity)
SCALARS = (int, float, str, bool)


def is_default(value: Any, default: object) -> bool:
    if value is default:
        return True
    return type(value) is type(default) and type(value) in (*SCALARS, tuple) and value == default


@functools.lru_cache(maxsize=None)
def _parameters(constructor: Call) -> list[inspect.Parameter]:
    return list(inspect.signature(constructor).parameters.values())[1:]


def _outermost_constructor(instance: object, frame: FrameType | None) -> FrameType | None:
    found = None
    while frame is not None:
        code = frame.f_code
        # Reading a frame's locals holds them alive until it ends, so a long-lived frame is left alone.
        if "init" not in code.co_name or not code.co_argcount:
            break
        if frame.f_locals.get(code.co_varnames[0]) is not instance:
            break
        if code.co_name == "__init__":
            found = frame
        frame = frame.f_back
    return found


def _arguments(constructor: Call, frame: FrameType) -> tuple[list[Any], dict[str, Any]]:
    given = frame.f_locals
    args: list[Any] = []
    kwargs: dict[str, Any] = {}
    for parameter in _parameters(constructor):
        value: Any = given.get(parameter.name)
        if parameter.kind is parameter.VAR_POSITIONAL:
            args.extend(value)
        elif parameter.kind is parameter.VAR_KEYWORD:
            kwargs.update(value)
        elif parameter.default is parameter.empty and parameter.kind is not parameter.KEYWORD_ONLY:
            args.append(value)
        elif not is_default(value, parameter.default):
            kwargs[parameter.name] = value
    return args, kwargs


class Recipes:
    def __init__(self, recorder: Recorder, patches: Patches) -> None:
        self.recorder = recorder
        self._recipes = Notes()
        recorder.tensors.freeze_module = self._freeze
        patches.replace(copy, "_reconstruct", self._copying)

    def of(self, module: nn.Module) -> Op | None:
        recipe: Op | None = self._recipes.get(module)
        return recipe

    def recovered(self, module: nn.Module) -> Op | None:
        """Also for a layer that was built before recording began, or unpickled. That has no line."""
        if self.of(module) is None and not issubclass(type(module), CONTAINERS):
            arguments = recover_arguments(module)
            if arguments is not None:
                recipe = self.recorder.begin("call", type(module), *arguments)
                recipe.sites = []
                self._recipes.put(module, recipe)
        return self.of(module)

    def note(self, module: nn.Module, base_constructor: FrameType) -> None:
        kind = type(module)
        file = attributes(sys.modules.get(kind.__module__)).get("__file__")
        if issubclass(kind, CONTAINERS) or file is None or self.recorder.places[file] == USER:
            return
        frame = _outermost_constructor(module, base_constructor.f_back)
        constructor = inspect.unwrap(kind.__init__)
        if frame is not None and getattr(constructor, "__code__", None) is frame.f_code:
            args, kwargs = _arguments(constructor, frame)
            self._recipes.put(module, self.recorder.begin("call", kind, args, kwargs, frame.f_back))

    def _copying(self, reconstruct: Call) -> Call:
        def copying(original: Any, /, *args: Any, **kwargs: Any) -> Any:
            duplicate = reconstruct(original, *args, **kwargs)
            if not is_compiling() and type(duplicate) is type(original) and self.of(original):
                self._recipes.put(duplicate, self.of(original))
            return duplicate

        return copying

    def _freeze(self, module: nn.Module) -> Construct | Opaque:
        recipe = self.recovered(module)
        if recipe is not None:
            return Construct(recipe.target, *recipe.args, **recipe.kwargs)
        if type(module) is nn.Sequential:
            return Construct(nn.Sequential, *map(self._freeze, module))
        return Opaque(type(module).__name__)
