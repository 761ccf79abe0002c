"""What matters of a value: its shapes and types, and not its numbers."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

_PLAIN = (bool, int, float, str, type(None))
_LONGEST_SEQUENCE, _MOST_INDICES = 32, 1 << 16


def tensors_in(value: Any) -> Iterator[Tensor]:
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, (tuple, list, dict)):
        for item in value.values() if isinstance(value, dict) else value:
            yield from tensors_in(item)


def fact_of(value: Any) -> Any:
    """As JSON."""
    if isinstance(value, Tensor):
        return {"shape": tuple(value.shape), "dtype": str(value.dtype).split(".")[-1]}
    if isinstance(value, _PLAIN):
        return value
    if isinstance(value, (tuple, list)) and len(value) <= _LONGEST_SEQUENCE:
        return [fact_of(item) for item in value]
    is_short = isinstance(value, (torch.dtype, slice))
    return {"other": repr(value) if is_short else type(value).__name__}


def signature_of(value: Any, origin: Any) -> Any:
    """An object such as a layer is known by its `origin`: the expression and the values that made it."""
    if isinstance(value, Tensor):
        holds_indices = value.dtype in (torch.int64, torch.int32) and 0 < value.numel() <= _MOST_INDICES
        bounds = (int(value.min()), int(value.max())) if holds_indices else None
        return tuple(value.shape), value.stride(), value.dtype, bounds
    if isinstance(value, (*_PLAIN, torch.dtype)):
        return type(value), value
    if isinstance(value, (tuple, list)):
        return (type(value), *(signature_of(item, (origin, at)) for at, item in enumerate(value)))
    if isinstance(value, slice):
        return (slice, signature_of((value.start, value.stop, value.step), origin))
    return origin
