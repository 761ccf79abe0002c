"""A callable that passes for the one that it replaces."""

from __future__ import annotations

import contextlib
import functools
import operator
import sys
from types import FunctionType, MethodType
from typing import Any, Callable


class StandIn:
    """Calls `instead`, but binds, pickles and copies as `original` does, which a function could not.

    `home` names the module in which it takes the original's place, if it does.
    """

    def __init__(self, original: Callable[..., Any], instead: Callable[..., Any], home: str = "") -> None:
        functools.update_wrapper(self, original)
        self.original, self._instead, self._home = original, instead, home

    def __call__(*args: Any, **kwargs: Any) -> Any:
        # No parameter has a name, which one of the user's keywords could have too.
        return args[0]._instead(*args[1:], **kwargs)

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        if instance is None or not isinstance(self.original, FunctionType):
            return self
        return MethodType(self, instance)

    def __reduce__(self) -> Any:
        if self._home:
            return getattr, (_Module(self._home), self.original.__name__)
        name = getattr(self.original, "__qualname__", "")
        with contextlib.suppress(KeyError, AttributeError):
            if operator.attrgetter(name)(sys.modules[self.__module__]) is self:  # as after a decorator
                return name
        return operator.getitem, ((self.original,), 0)


class _Module:
    """Pickles as the module of this name."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __reduce__(self) -> Any:
        return __import__, (self._name,)
