"""Marks what a step does that is legal but seldom meant."""

from __future__ import annotations

import itertools
import operator
import warnings
from collections.abc import Sequence
from typing import Any

from torch import Tensor
from torch.overrides import TorchFunctionMode

_RESHAPES = frozenset(("view", "reshape", "view_as", "reshape_as"))
_BROADCASTS = frozenset(("add", "sub", "mul", "div", "truediv", "eq", "ne", "masked_fill", "where", "rsub"))
_DRAWS_WEIGHTS = frozenset(("uniform_", "normal_", "kaiming_uniform_"))


class Watch(TorchFunctionMode):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.marks: list[str] = []
        warnings.simplefilter("always")
        warnings.showwarning = self._note_warning

    def _note_warning(self, message: Warning | str, *where: Any, **more: Any) -> None:
        if "broadcasting" in str(message):
            self.marks.append("broadcast")

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = getattr(func, "__name__", "")
        if name in _DRAWS_WEIGHTS:  # most of the time that building a layer takes
            return (args[0] if args else kwargs["tensor"]).fill_(0.01)
        result = func(*args, **(kwargs or {}))
        if isinstance(result, Tensor) and args:
            if name in _RESHAPES and scrambles(args[0].shape, result.shape):
                self.marks.append("scramble")
            elif name == "__getitem__" and runs_off_the_end(args[0].shape, args[1]):
                self.marks.append("overrun")
            elif name.strip("_") in _BROADCASTS:
                largest = max((it.numel() for it in args if isinstance(it, Tensor)), default=result.numel())
                if result.numel() > largest:
                    self.marks.append("broadcast")
        return result


def runs_off_the_end(shape: Sequence[int], index: Any) -> bool:
    """Whether a slice asks for more than its axis has, and so gives less."""
    parts = [it for it in (index if isinstance(index, tuple) else (index,)) if it is not None]
    for axis, part in enumerate(parts):
        if part is Ellipsis:
            shape = [*shape[: axis + 1], *shape[len(shape) - len(parts) + axis + 1 :]]
        elif isinstance(part, slice) and isinstance(part.stop, int) and part.stop > shape[axis]:
            return True
    return False


def scrambles(before: Sequence[int], after: Sequence[int]) -> bool:
    """Whether a reshape does more than split an axis or merge neighbours."""
    old, new = (set(itertools.accumulate(shape, operator.mul)) | {1} for shape in (before, after))
    shared = sorted(old & new)
    return any(
        any(low < it < high for it in old) and any(low < it < high for it in new)
        for low, high in zip(shared, shared[1:])
    )
