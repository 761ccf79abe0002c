"""Notes the files that a run writes, since a second run would write them again.

An audit hook would be simpler, but it fires for every frame that the tracer looks at.
"""

from __future__ import annotations

import builtins
import functools
import io
import os
from typing import Any

from ..imports import when_imported

MOST = 200


class _Noting:
    """An object and not a function, so that, like a builtin, it does not bind as a method."""

    def __init__(self, home: str, function: Any, note: Any) -> None:
        functools.update_wrapper(self, function)
        self._home, self._function, self._note = home, function, note

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        self._note(*args, **kwargs)
        return self._function(*args, **kwargs)

    def __reduce__(self) -> Any:
        return getattr, (_Module(self._home), self._function.__name__)


class _Module:
    """Pickles as the module of this name, so that a pickled `open` loads without the probe."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __reduce__(self) -> Any:
        return __import__, (self._name,)


def watch() -> set[str]:
    written: set[str] = set()

    def note(path: Any) -> None:
        if isinstance(path, (str, os.PathLike)) and len(written) < MOST:
            written.add(os.path.abspath(os.fsdecode(path)))

    def opening(file: Any = None, mode: Any = "r", *args: Any, **kwargs: Any) -> None:
        if set(str(mode)) & set("wax+"):
            note(file)

    def saving(obj: Any = None, f: Any = None, *args: Any, **kwargs: Any) -> None:
        note(f)

    def patch_torch(torch: Any) -> None:
        if hasattr(torch, "save"):
            torch.save = _Noting("torch", torch.save, saving)

    builtins.open = io.open = _Noting("io", io.open, opening)
    when_imported("torch", patch_torch)
    return written
