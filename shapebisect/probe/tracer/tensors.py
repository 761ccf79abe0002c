"""Gives each tensor a value, and turns arguments into records that hold no tensor alive."""

from __future__ import annotations

import itertools
import weakref
from collections.abc import Mapping
from typing import Any, Callable

import torch
from torch import Tensor
from torch.autograd import forward_ad
from torch.nn.utils.rnn import PackedSequence

from .records import Construct, Named, Opaque, Value

ATOMS = frozenset({int, float, bool, str, type(None), type(...), torch.dtype, torch.device})
INDEX_TYPES = frozenset({torch.int64, torch.int32, torch.int16, torch.int8, torch.uint8, torch.bool})
SMALL = 4096
"""Integer tensors up to this many elements are kept whole: indices and lengths are structure."""


def tensors_in(thing: Any) -> list[Tensor]:
    if isinstance(thing, Tensor):
        return [thing]
    if isinstance(thing, Mapping):
        thing = list(thing.values())
    if isinstance(thing, (list, tuple)):
        return [tensor for item in thing if type(item) not in ATOMS for tensor in tensors_in(item)]
    return []


def map_tensors(change: Callable[[Tensor], Any], thing: Any) -> Any:
    if isinstance(thing, Tensor):
        return change(thing)
    if type(thing) is dict:
        return {key: map_tensors(change, item) for key, item in thing.items()}
    if type(thing) in (list, tuple):
        return type(thing)(map_tensors(change, item) for item in thing)
    if isinstance(thing, tuple) and hasattr(thing, "_make"):
        return thing._make(map_tensors(change, item) for item in thing)
    return thing


class Tensors:
    def __init__(self) -> None:
        self.numbers = itertools.count(1)
        self.known: dict[int, Value] = {}
        self.freeze_object: Callable[[Any], Any] = lambda thing: thing

    def describe(self, tensor: Tensor) -> Value:
        """A new value for the tensor as it is now, which is not yet known as its value."""
        value = Value(next(self.numbers))
        value.dtype = dtype = tensor.dtype
        value.device = tensor.device
        value.alive = weakref.ref(tensor)
        if tensor.requires_grad:
            value.requires_grad = True
            # Asking a view for its grad_fn builds one, and raises if it was made under no_grad.
            value.leaf = tensor._base is None and tensor.is_leaf
        try:
            value.shape = tensor.shape
            value.stride = tensor.stride()
            if dtype in INDEX_TYPES and type(tensor) is Tensor and tensor.numel() <= SMALL:
                value.kept = tensor.clone()
            if forward_ad._current_level >= 0:
                value.dual = forward_ad.unpack_dual(tensor).tangent is not None
        except RuntimeError:  # nested and compressed sparse tensors have no strides, and some no shape
            pass
        return value

    def fresh(self, tensor: Tensor) -> Value:
        value = self.known[id(tensor)] = self.describe(tensor)
        base = tensor._base
        if base is not None:
            value.storage = self.value_of(base).storage
        return value

    def value_of(self, tensor: Tensor) -> Value:
        value = self.known.get(id(tensor))
        return value if value is not None and value.alive() is tensor else self.fresh(tensor)

    def release(self, tensor: Tensor) -> None:
        value = self.known.pop(id(tensor), None)
        if value is not None:
            value.alive = None

    def sweep(self) -> None:
        self.known = {key: value for key, value in list(self.known.items()) if value.alive() is not None}

    def freeze(self, thing: Any) -> Any:
        kind = type(thing)
        if kind in ATOMS:
            return thing
        if isinstance(thing, Tensor):
            return self.value_of(thing)
        if kind is PackedSequence:
            whole = self.value_of(thing.data).whole
            return whole or Construct(Named("torch.nn.utils.rnn.PackedSequence"), *map(self.freeze, thing))
        if isinstance(thing, tuple):
            return tuple([self.freeze(item) for item in thing])
        if isinstance(thing, list):
            return [self.freeze(item) for item in thing] if len(thing) <= SMALL else Opaque("long list")
        if kind is slice:
            return slice(self.freeze(thing.start), self.freeze(thing.stop), self.freeze(thing.step))
        if isinstance(thing, dict):
            return {key: self.freeze(item) for key, item in thing.items()}
        if kind.__module__ == "numpy" and hasattr(thing, "tolist"):
            if not thing.ndim:
                return thing.item()
            if thing.size > SMALL:
                return Opaque("numpy.ndarray")
            return Construct(Named("numpy.array"), thing.tolist(), dtype=str(thing.dtype))
        return self.freeze_object(thing)
