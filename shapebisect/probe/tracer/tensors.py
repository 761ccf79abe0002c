"""Gives each tensor a value, and turns arguments into records that hold no tensor alive."""

from __future__ import annotations

import enum
import itertools
import weakref
from collections import UserDict
from types import BuiltinFunctionType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any, Callable

import torch
from torch import Tensor, nn
from torch.autograd import forward_ad
from torch.nn.utils.rnn import PackedSequence

from ..passive import attributes
from ..stand_in import StandIn
from .copies import SMALL, Copies
from .records import Body, Construct, Named, Opaque, OwnRef, TracedValue

ATOMS = frozenset({int, float, bool, str, type(None), type(...), torch.dtype, torch.device})
INDEX_TYPES = frozenset({torch.int64, torch.int32, torch.int16, torch.int8, torch.uint8, torch.bool})
PLAIN_TENSORS = (Tensor, nn.Parameter)
_HOLD_NO_TENSOR = (
    *(type, ModuleType, FunctionType, BuiltinFunctionType, StandIn, enum.Enum, complex, range, bytes),
    *(torch.layout, torch.memory_format, torch.Generator, torch._ops.OpOverload, torch._ops.OpOverloadPacket),
    *(TracedValue, Body, Construct, Named, Opaque),
)


def items_of(thing: Any) -> list[Any] | None:
    """What a tuple, list or dict holds, past any methods that a subclass overrides."""
    kind = type(thing)
    for base, read in ((tuple, tuple.__iter__), (list, list.__iter__), (dict, dict.values)):
        if issubclass(kind, base):
            return list(read(thing))
    return items_of(attributes(thing).get("data")) if UserDict in kind.__mro__ else None


def tensors_in(thing: object) -> list[Tensor]:
    if issubclass(type(thing), Tensor):
        return [thing]
    return [
        tensor for item in items_of(thing) or () if type(item) not in ATOMS for tensor in tensors_in(item)
    ]


def map_tensors(change: Callable[[Tensor], Any], thing: Any) -> Any:
    kind = type(thing)
    if issubclass(kind, Tensor):
        return change(thing)
    if kind is dict:
        return {key: map_tensors(change, item) for key, item in thing.items()}
    if kind in (list, tuple):
        return kind(map_tensors(change, item) for item in thing)
    if issubclass(kind, tuple) and hasattr(kind, "_make"):
        return kind._make(map_tensors(change, item) for item in tuple.__iter__(thing))
    return thing


class Tensors:
    def __init__(self) -> None:
        self.numbers = itertools.count(1)
        """Ids of values, ops and scopes. They come from one count, so an id is also a time."""
        self.known: dict[int, TracedValue] = {}
        self.copies = Copies()
        self.freeze_module: Callable[[nn.Module], object] = lambda module: Opaque("Module")
        # `swap_tensors` refuses a tensor that has a weak reference.
        if "weakref" in vars(torch.utils):
            torch.utils.weakref = SimpleNamespace(**{**vars(weakref), "getweakrefs": self._before_a_swap})

    def _before_a_swap(self, tensor: Tensor) -> list[Any]:
        self.known.pop(id(tensor), None)
        return [ref for ref in weakref.getweakrefs(tensor) if type(ref) is not OwnRef]

    def reserve(self, count: int) -> int:
        """The first of that many ids, which nothing else will get."""
        first = next(self.numbers)
        self.numbers = itertools.count(first + count)
        return first

    def describe(self, tensor: Tensor) -> TracedValue:
        """A new value for the tensor as it is now, which is not yet known as its value."""
        value = TracedValue(next(self.numbers))
        value.dtype = dtype = tensor.dtype
        value.device = tensor.device
        value.alive = OwnRef(tensor)
        if tensor.requires_grad:
            value.requires_grad = True
            # Asking a view for its grad_fn builds one, and raises if it was made under no_grad.
            value.leaf = tensor._base is None and tensor.is_leaf
        if tensor.is_nested:  # a ragged axis has no one size
            return value
        try:
            value.shape = tensor.shape
            value.stride = tensor.stride()
            if dtype in INDEX_TYPES and type(tensor) is Tensor:
                self.copies.keep(value, tensor)
            if forward_ad._current_level >= 0:
                value.dual = forward_ad.unpack_dual(tensor).tangent is not None
        except RuntimeError:  # compressed sparse tensors have no strides
            pass
        return value

    def fresh(self, tensor: Tensor) -> TracedValue:
        value = self.known[id(tensor)] = self.describe(tensor)
        base = tensor._base
        if base is not None:
            value.storage = self.value_of(base).storage
        return value

    def value_of(self, tensor: Tensor) -> TracedValue:
        value = self.known.get(id(tensor))
        return value if value is not None and value.alive() is tensor else self.fresh(tensor)

    def sweep(self) -> None:
        self.known = {key: value for key, value in list(self.known.items()) if value.alive() is not None}

    def forget_all_but_weights(self) -> None:
        self.known = {key: value for key, value in list(self.known.items()) if value.owner}

    def freeze(self, thing: Any) -> Any:
        kind = type(thing)
        if kind in ATOMS:
            return thing
        if issubclass(kind, Tensor):
            return self.value_of(thing)
        if kind is PackedSequence:
            whole = self.value_of(thing.data).whole
            return whole or Construct(Named("torch.nn.utils.rnn.PackedSequence"), *map(self.freeze, thing))
        if issubclass(kind, tuple):
            return tuple([self.freeze(item) for item in tuple.__iter__(thing)])
        if issubclass(kind, list):
            if list.__len__(thing) > SMALL:
                return Opaque("long list")
            return [self.freeze(item) for item in list.__iter__(thing)]
        if kind is slice:
            return slice(self.freeze(thing.start), self.freeze(thing.stop), self.freeze(thing.step))
        if issubclass(kind, dict):
            return {key: self.freeze(item) for key, item in dict.items(thing)}
        return self._freeze_object(thing)

    def _freeze_object(self, thing: Any) -> Any:
        kind = type(thing)
        if kind.__module__ == "numpy" and hasattr(kind, "tolist"):
            if not thing.ndim:
                return thing.item()
            if thing.size > SMALL:
                return Opaque("numpy.ndarray")
            return Construct(Named("numpy.array"), thing.tolist(), dtype=str(thing.dtype))
        if issubclass(kind, nn.Module):
            return self.freeze_module(thing)
        if issubclass(kind, _HOLD_NO_TENSOR) or (kind is MethodType and isinstance(thing.__self__, type)):
            return thing
        return Opaque(kind.__name__)
