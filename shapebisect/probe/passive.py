"""Looks at the program's objects without running any of its code."""

from __future__ import annotations

import contextlib
import sys
from types import FrameType
from typing import Any, Iterator

from .places import USER, Places


class UsersCode(BaseException):
    """Raised in place of the first instruction of a function of the user's. No library catches it."""


@contextlib.contextmanager
def without_users_code(places: Places) -> Iterator[None]:
    """However it is reached: as a property, `__getitem__`, `__len__`, a hook, or through a library."""

    def refuse(frame: FrameType, event: str, argument: object) -> None:
        if places[frame.f_code.co_filename] == USER:
            raise UsersCode

    debugger = sys.gettrace()
    sys.settrace(refuse)
    try:
        yield
    finally:
        sys.settrace(debugger)


def attributes(thing: object) -> dict[str, Any]:
    """An object's own `__dict__`, past any `__getattr__`."""
    if issubclass(type(thing), type):
        return dict(type.__getattribute__(thing, "__dict__"))
    try:
        return dict(object.__getattribute__(thing, "__dict__"))
    except AttributeError:
        return {}


def forget_locals(frame: FrameType) -> None:
    """Before Python 3.13, reading a function's `f_locals` leaves a copy that holds its variables alive."""
    copy = frame.f_locals
    held_by_the_frame_alone = sys.getrefcount(copy) <= 3  # else the program has it too, from `locals()`
    if type(copy) is dict and copy is not frame.f_globals and held_by_the_frame_alone:
        is_function = frame.f_code.co_flags & 1
        if is_function:
            copy.clear()
