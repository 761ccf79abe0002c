"""The Python around the ops: the numbers that variables held, and each call and construction of a module.

With these the tool follows a size back to where it was written. Objects are read through their `__dict__`
alone, so none of the user's code runs, and no tensor or object is kept alive.
"""

from __future__ import annotations

import sys
import weakref
from collections import deque
from types import FrameType, FunctionType, MethodType, ModuleType
from typing import TYPE_CHECKING, Any, NamedTuple

import torch
from torch import Tensor, nn

from ..passive import attributes
from ..places import USER
from .records import Construct, Named, Notes, Opaque, TracedValue

if TYPE_CHECKING:
    from ..places import Site
    from .export import Exporter
    from .layers import Layers
    from .recorder import Recorder

MOST_NOTED, MOST_ITEMS, MOST_NAMES, MOST_OBJECTS, DEEPEST = 4096, 16, 256, 4000, 3
LONGEST_WORD = 40
_NUMBERS = (int, float, bool, type(None))
_HELD_BY_A_MODULE = ("_parameters", "_buffers", "_modules")


class Sized:
    """A list, a table or an array, of which only the shape is kept."""

    def __init__(self, kind: type, shape: tuple[int, ...]) -> None:
        self.kind, self.shape = kind.__name__, shape


class ModuleCall:
    end = 0
    result: Any = None

    def __init__(self, start: int, module: Any, sites: Any, args: Any, kwargs: Any) -> None:
        self.start, self.module, self.sites, self.args, self.kwargs = start, module, sites, args, kwargs


class SizeRead(NamedTuple):
    time: int
    sites: list[Site]
    value: TracedValue


class Variables:
    def __init__(self, recorder: Recorder) -> None:
        self.recorder, self.places = recorder, recorder.places
        self.calls: deque[ModuleCall] = deque(maxlen=MOST_NOTED)
        self.size_reads: deque[SizeRead] = deque(maxlen=MOST_NOTED)
        self.constructions = Notes()

    def note_size_read(self, tensor: Tensor) -> None:
        frame = self.places.nearest_outside_torch(sys._getframe(1))
        if self.places[frame.f_code.co_filename] == USER:
            tensors, sites = self.recorder.tensors, [(frame.f_code, frame.f_lasti)]
            self.size_reads.append(SizeRead(next(tensors.numbers), sites, tensors.value_of(tensor)))

    def note_call(self, module: Any, args: Any, kwargs: Any, sites: list[Site]) -> ModuleCall:
        start = next(self.recorder.tensors.numbers)
        call = ModuleCall(start, weakref.ref(module), sites, self.noted(args), self.noted(kwargs))
        self.calls.append(call)
        return call

    def note_return(self, call: ModuleCall, result: Any) -> None:
        call.result, call.end = self.noted(result), next(self.recorder.tensors.numbers)

    def note_construction(self, module: Any, frame: FrameType | None) -> None:
        """Keep the user's frames that build a module, with the variables of those inside a constructor."""
        frames = []
        while frame is not None:
            if self.places[frame.f_code.co_filename] == USER:
                frames.append(frame)
            frame = frame.f_back
        # Reading a frame's variables holds them alive until it ends, so a long-lived frame is left alone.
        inside = max((at + 1 for at, it in enumerate(frames) if it.f_code.co_name == "__init__"), default=0)
        variables = [self.noted(dict(it.f_locals), tensors=False) for it in frames[:inside]]
        self.constructions.put(module, ([(it.f_code, it.f_lasti) for it in frames], variables))

    def noted(self, thing: Any, depth: int = 0, tensors: bool = True) -> Any:
        """What is kept of a Python value. An object is read only at the end, if it is still there."""
        kind = type(thing)
        if kind in _NUMBERS or (kind is str and len(thing) <= LONGEST_WORD):
            return thing
        if issubclass(kind, Tensor):
            return self.recorder.tensors.value_of(thing) if tensors else Opaque("Tensor")
        if kind is torch.dtype:
            return Named(thing)
        if issubclass(kind, dict):
            if depth > DEEPEST or dict.__len__(thing) > MOST_NAMES:
                return Sized(kind, (dict.__len__(thing),))
            named = [(key, item) for key, item in dict.items(thing) if type(key) in (str, int)]
            return {key: self.noted(item, depth + 1, tensors) for key, item in named}
        if issubclass(kind, (tuple, list)):
            base: Any = tuple if issubclass(kind, tuple) else list
            if depth > DEEPEST or base.__len__(thing) > MOST_ITEMS:
                return Sized(kind, (base.__len__(thing),))
            return base(self.noted(item, depth + 1, tensors) for item in base.__iter__(thing))
        if kind.__module__ == "numpy" and hasattr(kind, "shape"):
            return Sized(kind, thing.shape) if thing.shape else self.noted(thing.item())
        if issubclass(kind, (FunctionType, MethodType, ModuleType)) or not kind.__weakrefoffset__:
            return Opaque(kind.__name__)
        return weakref.ref(thing)

    def export(self, out: Exporter, layers: Layers, frames: list[tuple[FrameType, int]]) -> dict[str, Any]:
        """All that bears on the ops that `out` holds, and the variables of the frames that failed."""
        writer = _Writer(self, out, layers)
        first = min((op["id"] for op in out.ops if op["role"] != "build"), default=0)
        stack = [site for site in reversed(frames) if self.places[site[0].f_code.co_filename] == USER]
        return {
            "calls": [writer.call(call) for call in self.calls if not call.end or call.end >= first],
            "size_reads": [
                {"time": time, "stack": out.stack(sites), "value": out.value(value)}
                for time, sites, value in self.size_reads
                if value.id in out.values or time >= first
            ],
            "stack": out.stack([(frame.f_code, offset) for frame, offset in stack]),
            "frames": [writer.names(self.noted(_first(frame.f_locals))) for frame, _ in stack],
            "globals": {key: writer.names(self.noted(_first(it))) for key, it in self._modules().items()},
            "objects": writer.finished_objects(),
        }

    def _modules(self) -> dict[str, dict[str, Any]]:
        found = {}
        for module in list(sys.modules.values()):
            names = attributes(module)
            file = names.get("__file__")
            if type(file) is str and "-packages" not in file and self.places[file] == USER:
                found[self.places.relative(file)] = names
        return found


def _first(names: Any) -> dict[str, Any]:
    public = [(name, it) for name, it in list(names.items()) if type(name) is str and name[:1] != "_"]
    return dict(public[:MOST_NAMES])


class _Writer:
    def __init__(self, variables: Variables, out: Exporter, layers: Layers) -> None:
        self.variables, self.out, self.layers = variables, out, layers
        self.text = "\n".join(variables.places.sources().values())
        self._numbers: dict[int, int] = {}
        self._objects: list[tuple[Any, int]] = []

    def call(self, call: ModuleCall) -> dict[str, Any]:
        return {
            "start": call.start,
            "end": call.end,
            "module": self.encode(call.module),
            "stack": self.out.stack(call.sites),
            "args": self.encode(call.args),
            "kwargs": self.names(call.kwargs),
            "result": self.encode(call.result),
        }

    def names(self, noted: Any, depth: int = 0) -> dict[str, Any]:
        return {key: self.encode(it, depth) for key, it in noted.items()} if type(noted) is dict else {}

    def encode(self, noted: Any, depth: int = 0) -> Any:
        kind = type(noted)
        if kind is str:  # a word that their source does not hold came from outside, and may be a secret
            return noted if self._is_written(noted) else {"opaque": "str"}
        if kind is Sized:
            return {"sized": [noted.kind, list(noted.shape)]}
        if kind in (tuple, list):
            return {kind.__name__: [self.encode(item, depth) for item in noted]}
        if kind is dict:
            if not all(type(key) is int or key.isidentifier() for key in noted):
                return {"sized": ["dict", [len(noted)]]}
            return {"dict": [[key, self.encode(item, depth)] for key, item in noted.items()]}
        if kind is weakref.ref:
            return self._reference(noted(), depth)
        if kind is TracedValue and noted.shape is None:
            return {"opaque": "Tensor"}
        return self.out.encode(noted)

    def _is_written(self, word: str) -> bool:
        return f'"{word}"' in self.text or f"'{word}'" in self.text

    def _reference(self, thing: Any, depth: int) -> Any:
        if id(thing) not in self._numbers:
            is_module = issubclass(type(thing), nn.Module)
            if thing is None or len(self._objects) >= MOST_OBJECTS or (depth >= DEEPEST and not is_module):
                return {"opaque": "object"}
            self._numbers[id(thing)] = len(self._objects)
            self._objects.append((thing, 0 if is_module else depth))
        return {"object": self._numbers[id(thing)]}

    def finished_objects(self) -> list[dict[str, Any]]:
        """Describing one object may name more, which join the end of the list."""
        for value in self.layers.values():
            if value.id in self.out.values:
                self.encode(value.alive)
        return [self._object(thing, depth) for thing, depth in self._objects]

    def _object(self, thing: Any, depth: int) -> dict[str, Any]:
        kind = thing if issubclass(type(thing), type) else type(thing)
        file = attributes(sys.modules.get(kind.__module__)).get("__file__")
        is_users = self.variables.places[file] == USER if file else kind.__module__ == "__main__"
        entry: dict[str, Any] = {"kind": kind.__name__, "is_users": is_users}
        own = attributes(thing)
        held = {}
        if is_users:
            held = {key: it for key, it in attributes(kind).items() if type(it) in _NUMBERS}
        if issubclass(type(thing), nn.Module):
            for table in _HELD_BY_A_MODULE:
                held.update(own.get(table, {}))
            entry.update(self._construction(thing))
        elif thing is kind and not is_users:
            return entry
        held.update(own)
        # A torch layer's weights come with its constructor.
        noted = self.variables.noted(_first(held), tensors="recipe" not in entry)
        entry["attributes"] = self.names(noted, depth + 1)
        return entry

    def _construction(self, module: Any) -> dict[str, Any]:
        sites, frames = self.variables.constructions.get(module) or ((), ())
        entry = {"stack": self.out.stack(sites), "frames": [self.names(frame) for frame in frames]}
        recipe, value = self.layers.known(module)
        if recipe is not None:
            entry["recipe"] = self.out.encode(Construct(recipe.target, *recipe.args, **recipe.kwargs))
        if value is not None and value.id in self.out.values:
            entry["layer"] = value.id
        return entry
