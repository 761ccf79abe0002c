"""Keeps the replay of a large model quick and small."""

from __future__ import annotations

import contextlib
import sys
from typing import Any

import torch
from torch import Tensor

from .facts import tensors_in

LARGE = 1 << 13
"""An op on floats of this many elements is only checked, and its result is never filled."""


def skipping_arithmetic() -> Any:
    from torch.utils._python_dispatch import TorchDispatchMode
    from torch.utils._pytree import tree_map

    class Skipping(TorchDispatchMode):  # type: ignore[misc]
        def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
            kwargs = kwargs or {}
            if _is_large_arithmetic(func, list(tensors_in((args, kwargs)))):
                # What fails on shapes alone is run for real, so that it fails in the words that it did.
                with contextlib.suppress(Exception):
                    result = func(*tree_map(_without_data, args), **tree_map(_without_data, kwargs))
                    return args[0] if func._schema.is_mutable else tree_map(_unfilled, result)
            return func(*args, **kwargs)

    return Skipping()


def _is_large_arithmetic(func: Any, tensors: list[Tensor]) -> bool:
    """Only kernels check that dtypes agree and that indices are in range, so such ops really run."""
    if not any(it.numel() >= LARGE for it in tensors) or func.is_view:
        return False
    return len({it.dtype for it in tensors}) == 1 and tensors[0].is_floating_point()


def _without_data(value: Any) -> Any:
    if isinstance(value, Tensor):
        return torch.empty_strided(value.shape, value.stride(), dtype=value.dtype, device="meta")
    return value


def _unfilled(value: Any) -> Any:
    if not isinstance(value, Tensor):
        return value
    made = torch.empty_strided(value.shape, value.stride(), dtype=value.dtype)
    return made if made.numel() >= LARGE and made.is_floating_point() else made.zero_()


def limit_memory(more_bytes: int) -> None:
    """A wrong broadcast can ask for terabytes, and must fail at once."""
    if sys.platform == "linux":
        import resource

        with contextlib.suppress(OSError, ValueError), open("/proc/self/statm") as sizes:
            limit = int(sizes.read().split()[0]) * resource.getpagesize() + more_bytes
            resource.setrlimit(resource.RLIMIT_AS, (limit, resource.getrlimit(resource.RLIMIT_AS)[1]))
