"""Runs a call on copies of its tensors, so that nothing that the real run owns is touched."""

from __future__ import annotations

import contextlib
from typing import Any, Callable, Iterator

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from .recorder import BACKWARDS
from .tensors import map_tensors, tensors_in


class NotComparable(Exception):
    pass


def as_it_is(tensor: Tensor) -> Tensor:
    extent = sum((size - 1) * step for size, step in zip(tensor.shape, tensor.stride())) + 1
    if not tensor.numel():
        return tensor.clone()
    return tensor.as_strided((extent,), (1,)).clone().as_strided(tensor.shape, tensor.stride())


def plain(tensor: Tensor) -> Tensor:
    # Not contiguous(): it leaves alone a tensor whose strides are odd only where its size is 1.
    return torch.empty(tensor.shape, dtype=tensor.dtype, device="cpu").copy_(tensor)


def exact(tensor: Tensor) -> Tensor:
    wide = torch.complex128 if tensor.is_complex() else torch.float64 if tensor.is_floating_point() else None
    # Widened only once it is on the CPU, since MPS has no float64.
    return plain(tensor).to(wide or tensor.dtype)


class Replay(TorchFunctionMode):  # type: ignore[misc]
    """Swaps each tensor from outside for a converted copy. Being a mode, it also turns fast paths off."""

    def __init__(self, convert: Callable[[Tensor], Tensor]) -> None:
        self.convert = convert
        self.copies: dict[int, tuple[Tensor, Tensor]] = {}
        self.outputs: list[Tensor] = []
        self.leaves: list[Tensor] = []
        self._inside: dict[int, Tensor] = {}

    def _swap(self, tensor: Tensor) -> Tensor:
        if id(tensor) in self._inside:
            return tensor
        if id(tensor) not in self.copies:
            if tensor.layout is not torch.strided or type(tensor) not in (Tensor, torch.nn.Parameter):
                raise NotComparable
            duplicate = self.convert(tensor.detach())
            if tensor.requires_grad and torch.is_grad_enabled():
                self.leaves.append(duplicate.requires_grad_())
                # An in-place op may not change a leaf.
                duplicate = duplicate if tensor.is_leaf else _Unleaf.apply(duplicate)
            self.copies[id(tensor)] = (tensor, duplicate)
            self._inside[id(duplicate)] = duplicate
        return self.copies[id(tensor)][1]

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in BACKWARDS or getattr(func, "__name__", "") in ("__set__", "register_hook"):
            raise NotComparable
        result = func(*map_tensors(self._swap, args), **map_tensors(self._swap, kwargs or {}))
        self._inside.update((id(tensor), tensor) for tensor in tensors_in(result))
        return result

    def run(self, call: Any, args: Any, kwargs: Any) -> Replay:
        args, kwargs = map_tensors(self._swap, (args, kwargs))
        with _state_restored(getattr(call, "__self__", call)), self:
            self.outputs = tensors_in(call(*args, **kwargs))
        self.copies, self._inside = {}, {}
        return self


class _Unleaf(torch.autograd.Function):  # type: ignore[misc]
    """A copy that, unlike `clone`, keeps any strides."""

    @staticmethod
    def forward(ctx: Any, tensor: Tensor) -> Tensor:
        return as_it_is(tensor)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        return gradient


@contextlib.contextmanager
def _state_restored(module: Any) -> Iterator[None]:
    """A module may assign to its own attributes as it runs."""
    parts = list(module.modules()) if isinstance(module, torch.nn.Module) else []
    states = [(table, dict(table)) for part in parts for table in (vars(part), part._buffers)]
    try:
        yield
    finally:
        for table, state in states:
            table.clear()
            table.update(state)
