"""Replaces the entry points that the mode does not see, and can put them back for a while."""

from __future__ import annotations

import contextlib
import functools
import inspect
import sys
import types
from typing import TYPE_CHECKING, Any, Callable, Iterator, NamedTuple

import torch

from ..frames import is_ours, outside_caller
from ..stand_in import StandIn
from .recorder import Recorder, is_compiling
from .records import Named

if TYPE_CHECKING:
    from .records import Call


class _Patch(NamedTuple):
    owner: object
    name: str
    original: object
    replacement: object


def _unbound(attribute: Any) -> tuple[Any, Call]:
    """What binds a class's attribute, if not `self`, and the function to call with all of its arguments."""
    if isinstance(attribute, (classmethod, staticmethod)):
        return type(attribute), attribute.__func__
    if isinstance(attribute, types.ClassMethodDescriptorType):  # written in C: `Function.apply` from 2.14
        return classmethod, attribute
    return None, attribute


def _disguised(replacement: Call, original: Call) -> Any:
    """A replacement that `inspect` and TorchScript take for the original."""
    disguised: Any = functools.wraps(original)(replacement)
    if isinstance(original, types.FunctionType):
        disguised.__signature__ = inspect.signature(original)
        disguised.__prepare_scriptable__ = lambda: original
    return disguised


def _holders(name: str, function: object) -> list[types.ModuleType]:
    """Every module that has imported a function. Pickle insists that they all agree on it."""
    modules = [it for it in list(sys.modules.values()) if issubclass(type(it), types.ModuleType)]
    tables = [(module, types.ModuleType.__getattribute__(module, "__dict__")) for module in modules]
    return [
        it for it, names in tables if names.get(name) is function and not is_ours(names.get("__file__") or "")
    ]


class Patches:
    def __init__(self, recorder: Recorder) -> None:
        self.recorder = recorder
        self._liftable: list[_Patch] = []
        self._lifted = False
        self._constructors: dict[str, Callable[[Any, types.FrameType], None]] = {}

    def replace(self, owner: Any, name: str, make: Callable[[Call], Call], liftable: bool = False) -> None:
        """Set `owner.name` to `make(original)`, if this release of torch has it.

        A replacement takes its own parameters by position only, and hands on the rest as they came.
        """
        original = vars(owner).get(name)
        if original is None:
            return
        binder, function = _unbound(original)
        replacement: object
        if owner is torch and isinstance(original, types.BuiltinFunctionType):
            replacement = StandIn(original, make(original), home="torch")
        elif binder:
            replacement = binder(functools.wraps(function)(make(function)))
        else:
            replacement = _disguised(make(function), function)
        holders = _holders(name, original) if isinstance(owner, types.ModuleType) else [owner]
        for holder in holders:
            setattr(holder, name, replacement)
            if liftable:
                self._liftable.append(_Patch(holder, name, original, replacement))

    def on_construction(self, event: str, note: Callable[[Any, types.FrameType], None]) -> None:
        """Call `note(instance, frame of its __init__)` as each module, optimizer or DataLoader is built.

        Each reports itself to torch's usage log first thing, so none of their constructors is replaced.
        """
        if not self._constructors:
            self.replace(torch._C, "_log_api_usage_once", self._logging, liftable=True)
        self._constructors[event] = note

    def _logging(self, log: Call) -> Call:
        def logging(*args: Any) -> Any:
            if not is_compiling() and args and args[0] in self._constructors:
                self.recorder.guard(self._constructed, args[0])
            return log(*args)

        return logging

    def _constructed(self, event: str) -> None:
        frame = outside_caller()
        if frame.f_code.co_name == "__init__":
            self._constructors[event](frame.f_locals["self"], frame)

    def as_op(self, owner: Any, name: str, spelled: str) -> None:
        """Record calls of a Python function as one op, and not the ops inside it."""
        recorder, target = self.recorder, Named(spelled)

        def make(function: Call) -> Call:
            def recorded(*args: Any, **kwargs: Any) -> Any:
                if is_compiling() or not recorder.is_recording():
                    return function(*args, **kwargs)
                return recorder.run_whole(function, "call", target, args, kwargs)

            return recorded

        self.replace(owner, name, make, liftable=True)

    def unrecorded(self, owner: Any, name: str, lift: bool) -> None:
        """Run a function that traces code by its own means with the mode off."""

        def make(function: Call) -> Call:
            def alone(*args: Any, **kwargs: Any) -> Any:
                with self.lifted() if lift else self.recorder.switched(False):
                    return function(*args, **kwargs)

            return alone

        self.replace(owner, name, make)

    @contextlib.contextmanager
    def lifted(self) -> Iterator[None]:
        """Dynamo traces into the mode and knows torch's functions by identity, so it must see neither."""
        was_lifted, self._lifted = self._lifted, True
        in_place = []
        if not was_lifted:
            in_place = [it for it in self._liftable if vars(it.owner).get(it.name) is it.replacement]
        for patch in in_place:
            setattr(patch.owner, patch.name, patch.original)
        try:
            with self.recorder.switched(False):
                yield
        finally:
            self._lifted = was_lifted
            for patch in in_place:
                setattr(patch.owner, patch.name, patch.replacement)
