"""Imports in the server what every child would otherwise import again."""

from __future__ import annotations

import contextlib
import ctypes
import gc
import importlib
import importlib.util
import os
import sys
from functools import lru_cache

import torch

_OMP_PAUSE_HARD = 2
_tried: set[str] = set()


def preload(modules: list[str]) -> None:
    new = [name for name in modules if name not in sys.modules and name not in _tried]
    _tried.update(new)
    for name in new:
        with contextlib.suppress(Exception, SystemExit):
            if name.startswith("backend:"):
                _compile_once(name.partition(":")[2])
            elif _installed(name.partition(".")[0]) and not name.endswith("__main__"):
                importlib.import_module(name)
    if new:
        _stop_openmp()
        gc.freeze()


def _compile_once(backend: str) -> None:
    """A backend's first use builds tables for up to seconds, which every child would build again."""
    # With a device, tracing a backward starts autograd's threads, and a fork after that cannot use autograd.
    if torch.version.cuda is None and not torch.version.hip and not getattr(torch.version, "xpu", None):
        torch.compile(lambda x: x.sin(), backend=backend)(torch.ones(1, requires_grad=True))
        torch._dynamo.reset()


@lru_cache(maxsize=None)
def _installed(package: str) -> bool:
    """The user's own modules may do anything when imported, and the server is not confined."""
    spec = importlib.util.find_spec(package)
    if spec is None or not spec.origin:
        return False
    homes = (os.path.dirname(os.__file__) + os.sep, os.path.dirname(torch.__file__) + os.sep)
    return spec.origin.startswith(homes) or bool(
        {"site-packages", "dist-packages"} & set(spec.origin.split(os.sep))
    )


def _stop_openmp() -> None:
    """A module may have computed as it was imported, and a parent with an OpenMP pool hangs its children."""
    with contextlib.suppress(OSError, AttributeError):
        ctypes.CDLL("libgomp.so.1", os.RTLD_NOLOAD).omp_pause_resource_all(_OMP_PAUSE_HARD)
