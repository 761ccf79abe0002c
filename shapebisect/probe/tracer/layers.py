"""Follows each call of a module. One of `torch.nn`'s own layers is recorded as one op."""

from __future__ import annotations

import threading
import weakref
from types import FrameType
from typing import TYPE_CHECKING, Any, Callable, NamedTuple

import torch
from torch import nn

from .modules import named_parts, named_state
from .patches import Patches
from .recipes import SCALARS, Recipes
from .recorder import Recorder, is_compiling
from .records import Notes, Op, TracedValue
from .repeats import Repeat, Repeats, Template
from .variables import ModuleCall, Variables

if TYPE_CHECKING:
    from .records import Call

HAVE_FAST_PATHS = (nn.MultiheadAttention, nn.TransformerEncoderLayer, nn.TransformerEncoder, nn.Transformer)
"""In eval mode these compute otherwise when they find a mode on, so they are never to find it."""
_OPEN = TracedValue(0)
_UNSEEN = object()


class _OpenCall(NamedTuple):
    """A call whose ops are recorded one by one."""

    noted: ModuleCall | None = None
    template: Template | None = None


class _Nesting(threading.local):
    depth = 0


class Layers:
    def __init__(self, recorder: Recorder, patches: Patches, on_model_call: Callable[[], None]) -> None:
        self.recorder = recorder
        self.recipes = Recipes(recorder, patches)
        self.variables = Variables(recorder)
        self.repeats = Repeats(recorder, self.variables)
        recorder.on_size_read = self.variables.note_size_read
        self.opened = 0
        """While this is positive, the ops inside layers are recorded, with their weights as inputs."""
        self.special = Notes()
        """Modules that are called through something else, such as a compiled one."""
        self.models = Notes()
        """The modules that were called from outside any other."""
        self._values = Notes()
        self._nesting = _Nesting()
        self._on_model_call = on_model_call
        patches.on_construction("python.nn_module", self._built)
        patches.replace(nn.Module, "__call__", self._calling, liftable=True)

    def _built(self, module: nn.Module, frame: FrameType) -> None:
        self.variables.note_construction(module, frame)
        self.recipes.note(module, frame)

    def _calling(self, call: Call) -> Call:
        recorder = self.recorder

        def call_module(module: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
            """The failure of a layer that ran unrecorded is read from this frame's variables."""
            if is_compiling():
                return call(module, *args, **kwargs)
            if not recorder.is_recording():
                recorder.unrecorded_calls += 1
                return call(module, *args, **kwargs)
            way = recorder.guard(self._way_to_call, module, args, kwargs) or _OpenCall()
            if type(way) is TracedValue:
                return recorder.run_whole(call.__get__(module), "layer", way, args, kwargs)
            if type(way) is Repeat:
                return self.repeats.run(way, call, module, args, kwargs)
            if type(way) is not _OpenCall:
                with recorder.switched(False):
                    return call(module, *args, **kwargs)
            special = self.special.get(module)
            self._nesting.depth += 1
            try:
                result = (
                    special(call.__get__(module), args, kwargs) if special else call(module, *args, **kwargs)
                )
            finally:
                self._nesting.depth -= 1
            recorder.guard(self._returned, way, module, result)
            return result

        return call_module

    def _way_to_call(self, module: nn.Module, args: Any, kwargs: Any) -> object:
        is_outermost = not self._nesting.depth
        if is_outermost:
            self._on_model_call()
        layer = self.closed(module)
        if layer is not None:
            return layer
        if is_outermost and self.models.get(module) is None:
            self.models.put(module, True)
        if _may_take_a_fast_path(module):
            return _UNSEEN
        sites = self.recorder.sites()
        planned = self.repeats.plan(module, args, kwargs, sites) if is_outermost and not self.opened else None
        if isinstance(planned, Repeat):
            return planned
        if self.recorder.pace.only_failures:
            return _OpenCall()
        return _OpenCall(self.variables.note_call(module, args, kwargs, sites), planned)

    def _returned(self, call: _OpenCall, module: nn.Module, result: object) -> None:
        if call.noted is not None:
            self.variables.note_return(call.noted, result)
        if call.template is not None:
            self.repeats.complete(module, call.template, result)

    def closed(self, module: nn.Module) -> TracedValue | None:
        """The module's value, if a call of it is recorded as one op."""
        value: TracedValue | None = self._values.get(module)
        if value is None or (value.parts and _has_moved(value)):
            recipe = self.recipes.recovered(module)
            value = self._register(module, recipe) if recipe and _is_plain_layer(module, recipe) else _OPEN
            self._values.put(module, value)
        if value is _OPEN or module._forward_hooks or module._forward_pre_hooks or module._compiled_call_impl:
            return None
        inspector = self.recorder.inspector
        opened = self.opened or (inspector is not None and inspector.opens_layers)
        return None if opened and not isinstance(module, HAVE_FAST_PATHS) else value

    def known(self, module: nn.Module) -> tuple[Op | None, TracedValue | None]:
        """The call that built a module of an installed class, and its value if it has run as one op."""
        return self.recipes.of(module), self._values.get(module)

    def values(self) -> list[TracedValue]:
        """Of all the layers that have run as one op."""
        return [value for value in map(self._values.get, self._values.things()) if value is not _OPEN]

    def _register(self, module: nn.Module, recipe: Op) -> TracedValue:
        tensors, now = self.recorder.tensors, vars(module)
        kwargs = {
            key: now[key] if type(now.get(key)) is type(given) in SCALARS else given
            for key, given in recipe.kwargs.items()
            if key not in ("dtype", "device")
        }
        state = [tensor for _, tensor in named_state(module)]
        value = self.recorder.object_value(
            Op(next(tensors.numbers), "call", recipe.target, recipe.args, kwargs, recipe.sites)
        )
        value.alive = weakref.ref(module)
        value.requires_grad = any(tensor.requires_grad for tensor in state)
        floating = [tensor for tensor in state if tensor.is_floating_point()]
        if floating:
            value.dtype, value.device = floating[0].dtype, floating[0].device
        value.parts = [tensors.value_of(tensor) for tensor in floating]
        for part, tensor in zip(value.parts, floating):
            part.requires_grad = tensor.requires_grad
        for name, parameter in module.named_parameters():
            part = tensors.value_of(parameter)
            # A tied weight keeps its first layer. How a weight was initialised is the layer's business.
            if part.owner is None or part.owner[0].alive is value.alive:
                part.owner, part.op, part.sites = (value, name), 0, recipe.sites
                part.storage = next(tensors.numbers)
        return value

    def paths(self) -> dict[int, str]:
        """The path in its model of every module, parameter and buffer, by the object's id."""
        paths: dict[int, str] = {}
        for model in self.models.things():
            for path, thing in (*named_parts(model), *named_state(model)):
                if len(path) > len(paths.get(id(thing), "")):
                    paths[id(thing)] = path.replace("_orig_mod.", "")
        return paths


def _is_plain_layer(module: nn.Module, recipe: Op) -> bool:
    return (
        recipe.target is type(module)
        and "forward" not in vars(module)
        and not isinstance(module, nn.modules.lazy.LazyModuleMixin)
        and all(type(part).__module__.startswith("torch.nn.modules.") for _, part in named_parts(module))
    )


def _may_take_a_fast_path(module: nn.Module) -> bool:
    kind = type(module)
    if not issubclass(kind, HAVE_FAST_PATHS) or vars(module)["training"]:
        return False
    code = getattr(kind.forward, "__code__", None)
    # A subclass with a forward of its own gets there only by calling its base's.
    return kind.forward.__module__.startswith("torch.") or code is None or "forward" in code.co_names


def _has_moved(layer: TracedValue) -> bool:
    """Whether `.to()`, or freezing it, has changed the layer since it was described."""
    first = layer.parts[0]
    tensor: torch.Tensor | None = first.alive and first.alive()
    return (
        tensor is None
        or tensor.dtype is not layer.dtype
        or tensor.device != layer.device
        or tensor.requires_grad != first.requires_grad
    )
