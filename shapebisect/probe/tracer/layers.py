"""Records each `torch.nn` layer as one op, and how it was built."""

from __future__ import annotations

import copy
import inspect
import sys
import weakref
from typing import Any

import torch
from torch import nn

from ..places import USER, Places
from .patches import Patches
from .recorder import Recorder, is_compiling, pop_mode, push_mode
from .records import Construct, Notes, Op, Opaque, Value
from .variables import Variables

CONTAINERS = (nn.Sequential, nn.ModuleList, nn.ModuleDict, nn.Identity)
HAVE_FAST_PATHS = (nn.MultiheadAttention, nn.TransformerEncoderLayer, nn.TransformerEncoder, nn.Transformer)
"""The mode turns their fast paths off, and so hides their bugs; they are never opened."""
SCALARS = (int, float, str, bool)
_OPEN = Value(0)


def constructor_call(instance: object) -> tuple[list[Any], dict[str, Any], Any] | None:
    """The arguments of the outermost `__init__` now running on the instance, and the frame that called it."""
    frame: Any = sys._getframe(2)
    found = None
    while frame is not None:
        code = frame.f_code
        # Reading a frame's locals holds them alive until it ends, so a long-lived frame is left alone.
        if (
            "init" not in code.co_name
            or not code.co_argcount
            or frame.f_locals.get(code.co_varnames[0]) is not instance
        ):
            break
        found = frame if code.co_name == "__init__" else found
        frame = frame.f_back
    function = inspect.unwrap(type(instance).__init__)
    if found is None or getattr(function, "__code__", None) is not found.f_code:
        return None
    given = found.f_locals
    args: list[Any] = []
    kwargs: dict[str, Any] = {}
    for name, parameter in list(_parameters(function))[1:]:
        value = given.get(name)
        if parameter.kind is parameter.VAR_POSITIONAL:
            args.extend(value)
        elif parameter.kind is parameter.VAR_KEYWORD:
            kwargs.update(value)
        elif parameter.default is parameter.empty and parameter.kind is not parameter.KEYWORD_ONLY:
            args.append(value)
        elif not is_default(value, parameter.default):
            kwargs[name] = value
    return args, kwargs, found.f_back


_signatures: dict[Any, Any] = {}


def _parameters(function: Any) -> Any:
    if function not in _signatures:
        _signatures[function] = inspect.signature(function).parameters.items()
    return _signatures[function]


def is_default(value: Any, default: Any) -> bool:
    return value is default or (
        type(value) is type(default) and type(value) in (*SCALARS, tuple) and value == default
    )


class Layers:
    def __init__(self, recorder: Recorder, patches: Patches, places: Places) -> None:
        self.recorder = recorder
        self.places = places
        self.variables = Variables(recorder, places)
        recorder.on_size_read = self.variables.note_size_read
        self.opened = 0
        """While this is positive, the ops inside layers are recorded, with their weights as inputs."""
        self.special = Notes()
        """Modules that are called through something else, such as a compiled one."""
        self._recipes = Notes()
        self._values = Notes()
        self._models = Notes()
        self._depth = 0
        recorder.tensors.freeze_object = self._freeze
        patches.replace(nn.Module, "__init__", self._building)
        patches.replace(nn.Module, "__call__", self._calling, liftable=True)
        patches.replace(copy, "_reconstruct", self._copying)

    def _building(self, initialise: Any) -> Any:
        def __init__(module: Any, *args: Any, **kwargs: Any) -> None:
            initialise(module, *args, **kwargs)
            if not is_compiling():
                with self.recorder.switched(False):
                    self.variables.note_construction(module, sys._getframe(1))
            if not is_compiling() and not isinstance(module, CONTAINERS) and self._is_installed(type(module)):
                call = constructor_call(module)
                if call is not None:
                    with self.recorder.switched(False):
                        self._recipes.put(module, self.recorder.begin("call", type(module), *call))

        return __init__

    def _is_installed(self, kind: type) -> bool:
        code = getattr(kind.__init__, "__code__", None)  # type: ignore[misc]
        file = getattr(sys.modules.get(kind.__module__), "__file__", None)
        return code is not None and file is not None and bool(self.places[file] != USER)

    def _copying(self, reconstruct: Any) -> Any:
        def _reconstruct(original: Any, *args: Any, **kwargs: Any) -> Any:
            duplicate = reconstruct(original, *args, **kwargs)
            if isinstance(original, nn.Module) and not is_compiling() and self._recipes.get(original):
                self._recipes.put(duplicate, self._recipes.get(original))
            return duplicate

        return _reconstruct

    def _calling(self, call: Any) -> Any:
        recorder = self.recorder

        def __call__(module: Any, *args: Any, **kwargs: Any) -> Any:
            if is_compiling() or not recorder.is_on():
                return call(module, *args, **kwargs)
            pop_mode()
            noted = None
            try:
                value = self.closed(module)
                if value is not None:
                    return recorder.run(call.__get__(module), "layer", value, args, kwargs)
                if not recorder.dozing:
                    noted = self.variables.note_call(module, args, kwargs, sys._getframe(1))
            finally:
                push_mode(recorder.mode)
            if not self._depth and self._models.get(module) is None:
                self._models.put(module, True)
            special = self.special.get(module)
            self._depth += 1
            try:
                result = (
                    special(call.__get__(module), args, kwargs) if special else call(module, *args, **kwargs)
                )
            finally:
                self._depth -= 1
            if noted is not None:
                with recorder.switched(False):
                    self.variables.note_return(noted, result)
            return result

        return __call__

    def closed(self, module: Any) -> Value | None:
        """The module's value, if a call of it is recorded as one op."""
        value: Value | None = self._values.get(module)
        if value is None or (value.parts and _has_moved(value)):
            value = self._register(module) if self._is_plain_layer(module) else _OPEN
            self._values.put(module, value)
        if value is _OPEN or module._forward_hooks or module._forward_pre_hooks or module._compiled_call_impl:
            return None
        inspector = self.recorder.inspector
        opened = self.opened or (inspector is not None and inspector.opens_layers)
        return None if opened and not isinstance(module, HAVE_FAST_PATHS) else value

    def known(self, module: Any) -> tuple[Op | None, Value | None]:
        """The call that built a module of an installed class, and its value if it has run as one op."""
        return self._recipes.get(module), self._values.get(module)

    def values(self) -> list[Value]:
        """Of all the layers that have run as one op."""
        return [value for value in map(self._values.get, self._values.things()) if value is not _OPEN]

    def _is_plain_layer(self, module: Any) -> bool:
        recipe = self._recipes.get(module)
        return (
            recipe is not None
            and recipe.target is type(module)
            and "forward" not in vars(module)
            and not isinstance(module, nn.modules.lazy.LazyModuleMixin)
            and all(type(part).__module__.startswith("torch.nn.modules.") for part in module.modules())
        )

    def _register(self, module: Any) -> Value:
        recipe, tensors = self._recipes.get(module), self.recorder.tensors
        kwargs = {
            key: getattr(module, key) if type(getattr(module, key, None)) is type(given) in SCALARS else given
            for key, given in recipe.kwargs.items()
            if key not in ("dtype", "device")
        }
        state = [*module.named_parameters(), *module.named_buffers()]
        value = self.recorder.object_value(
            Op(next(tensors.numbers), "call", recipe.target, recipe.args, kwargs, recipe.sites)
        )
        value.alive = weakref.ref(module)
        value.requires_grad = any(tensor.requires_grad for _, tensor in state)
        floating = [tensor for _, tensor in state if tensor.is_floating_point()]
        if floating:
            value.dtype, value.device = floating[0].dtype, floating[0].device
        value.parts = [tensors.value_of(tensor) for tensor in floating]
        for part, tensor in zip(value.parts, floating):
            part.requires_grad = tensor.requires_grad
        for name, parameter in module.named_parameters():
            part = tensors.value_of(parameter)
            if (
                part.owner is None or part.owner[0].alive is value.alive
            ):  # a tied weight keeps its first layer
                # How it was initialised is the layer's business.
                part.owner, part.op, part.sites = (value, name), 0, recipe.sites
                part.storage = next(tensors.numbers)
        return value

    def _freeze(self, thing: Any) -> Any:
        if not isinstance(thing, nn.Module):
            return thing
        recipe = self._recipes.get(thing)
        if recipe is not None:
            return Construct(recipe.target, *recipe.args, **recipe.kwargs)
        if type(thing) is nn.Sequential:
            return Construct(nn.Sequential, *map(self._freeze, thing))
        return Opaque(type(thing).__name__)

    def paths(self) -> dict[int, str]:
        """The path in its model of every module, parameter and buffer, by the object's id."""
        paths: dict[int, str] = {}
        for model in self._models.things():
            for path, thing in (*model.named_modules(), *model.named_parameters(), *model.named_buffers()):
                if len(path) > len(paths.get(id(thing), "")):
                    paths[id(thing)] = path.replace("_orig_mod.", "")
        return paths


def _has_moved(layer: Value) -> bool:
    """Whether `.to()`, or freezing it, has changed the layer since it was described."""
    first = layer.parts[0]
    tensor: torch.Tensor | None = first.alive and first.alive()
    return (
        tensor is None
        or tensor.dtype is not layer.dtype
        or tensor.device != layer.device
        or tensor.requires_grad != first.requires_grad
    )
