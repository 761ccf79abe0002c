"""Replaces the entry points that the mode does not see, and can put them back for a while."""

from __future__ import annotations

import contextlib
import functools
import types
from typing import Any, Callable, Iterator

from .recorder import Recorder, is_compiling, pop_mode, push_mode
from .records import Named


def _unbound(attribute: Any) -> tuple[Any, Any]:
    """What binds a class's attribute, if not `self`, and the function to call with all of its arguments."""
    if isinstance(attribute, (classmethod, staticmethod)):
        return type(attribute), attribute.__func__
    if isinstance(attribute, types.ClassMethodDescriptorType):  # written in C: `Function.apply` from 2.14
        return classmethod, attribute
    return None, attribute


class Patches:
    def __init__(self, recorder: Recorder) -> None:
        self.recorder = recorder
        self._liftable: list[tuple[Any, str, Any, Any]] = []
        self._lifted = False

    def replace(self, owner: Any, name: str, make: Callable[[Any], Any], liftable: bool = False) -> None:
        """Set `owner.name` to `make(original)`, if this release of torch has it."""
        original = vars(owner).get(name)
        if original is None:
            return
        binder, function = _unbound(original)
        replacement: Any = functools.wraps(function)(make(function))
        replacement = binder(replacement) if binder else replacement
        setattr(owner, name, replacement)
        if liftable:
            self._liftable.append((owner, name, original, replacement))

    def as_op(self, owner: Any, name: str, spelled: str) -> None:
        """Record calls of a Python function as one op, and not the ops inside it."""
        recorder, target = self.recorder, Named(spelled)

        def make(function: Any) -> Any:
            def recorded(*args: Any, **kwargs: Any) -> Any:
                if is_compiling() or not recorder.is_on():
                    return function(*args, **kwargs)
                pop_mode()
                try:
                    return recorder.run(function, "call", target, args, kwargs)
                finally:
                    push_mode(recorder.mode)

            return recorded

        self.replace(owner, name, make, liftable=True)

    def unrecorded(self, owner: Any, name: str) -> None:
        """Run a function that traces code by its own means as if we were not there."""

        def make(function: Any) -> Any:
            def alone(*args: Any, **kwargs: Any) -> Any:
                with self.lifted():
                    return function(*args, **kwargs)

            return alone

        self.replace(owner, name, make)

    @contextlib.contextmanager
    def lifted(self) -> Iterator[None]:
        """Dynamo traces into the mode and knows torch's functions by identity, so it must see neither."""
        outermost, self._lifted = not self._lifted, True
        ours = [patch for patch in self._liftable if outermost and vars(patch[0]).get(patch[1]) is patch[3]]
        for owner, name, original, _ in ours:
            setattr(owner, name, original)
        try:
            with self.recorder.switched(False):
                yield
        finally:
            self._lifted = not outermost
            for owner, name, _, replacement in ours:
                setattr(owner, name, replacement)
