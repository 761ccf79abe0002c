"""The names that the text of a cell may use."""

from __future__ import annotations

import importlib
import math
import operator
from typing import Any

import torch
from torch import Tensor


def own(value: Any) -> Any:
    """Cells share their values, so what is written in place is a copy."""
    if isinstance(value, Tensor) and not value.is_floating_point():
        return value.clone()
    if isinstance(value, Tensor):
        return torch.empty_strided(value.shape, value.stride(), dtype=value.dtype).zero_()
    return value.copy() if isinstance(value, list) else value


def assigned(target: Any, index: Any, value: Any) -> Any:
    target = own(target)
    target[index] = value
    return target


def prepared(layer: torch.nn.Module, dtype: torch.dtype, training: bool) -> torch.nn.Module:
    return layer.to(dtype).train(training)


def unpacked(value: Any, count: int, starred: bool) -> Any:
    """Fails as an assignment to `count` names does."""
    if not hasattr(value, "__iter__"):
        raise TypeError(f"cannot unpack non-iterable {type(value).__name__} object")
    if len(value) < count - starred or (len(value) > count and not starred):
        raise ValueError("the number of values to unpack is wrong")
    return value


def holds(condition: Any) -> bool:
    if not condition:
        raise AssertionError
    return True


def as_recorded(result: Any, shapes: list[tuple[int, ...]], *inputs: Tensor) -> Any:
    """Stands for an op that cannot be replayed. One that kept its input's shape is taken to do so always."""
    now = [tuple(tensor.shape) for tensor in inputs]
    if now == shapes:
        return result
    if isinstance(result, Tensor) and len(inputs) == 1 and result.shape == shapes[0]:
        return result.new_zeros(now[0])
    raise NotImplementedError("its result for these shapes is not known")


def reaching(value: Any, shape: tuple[int, ...], highest: int) -> Any:
    """With the highest index that the run had, for as long as the indices keep their shape."""
    if isinstance(value, tuple):
        return tuple(reaching(item, shape, highest) for item in value)
    if not isinstance(value, Tensor) or value.is_floating_point() or value.shape != shape:
        return value
    return torch.full_like(value, highest)


def remade(value: Any, was: tuple[int, ...], shape: tuple[int, ...], dtype: torch.dtype, zeros: bool) -> Any:
    """With a new, contiguous tensor in the place of each that has the shape `was`."""
    if isinstance(value, (tuple, list)):
        items = [remade(item, was, shape, dtype, zeros) for item in value]
        return items if isinstance(value, list) else tuple(items)
    if not isinstance(value, Tensor) or value.shape != was:
        return value
    if zeros or shape != was:
        return torch.zeros(shape, dtype=dtype)
    return value.to(dtype).contiguous()


class _Einops:
    def __getattr__(self, name: str) -> Any:
        importlib.import_module("einops.layers.torch")
        return getattr(importlib.import_module("einops"), name)


NAMESPACE: dict[str, Any] = {
    "torch": torch,
    "math": math,
    "operator": operator,
    "einops": _Einops(),
    "unknown": object(),
    **{it.__name__: it for it in (own, assigned, prepared, unpacked, holds, as_recorded, reaching, remade)},
}
