"""Keeps the garbage collector from walking torch's own objects again and again.

Importing torch makes half a million objects that live for ever. Each full collection visits them all, and
the recorder's allocations would bring on more full collections than the script alone does.
"""

from __future__ import annotations

import contextlib
import gc
from typing import Iterator

from ..imports import around_import


@contextlib.contextmanager
def _paused() -> Iterator[None]:
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.freeze()
            gc.enable()


def spare_torch() -> None:
    for name in ("torch", "torch._dynamo"):
        around_import(name, _paused)
