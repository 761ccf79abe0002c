"""Marks what a step does that is legal but seldom meant."""

from __future__ import annotations

import itertools
import operator
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

from torch import Tensor
from torch.overrides import TorchFunctionMode

Sizes = tuple[int, ...]
_RESHAPES = frozenset(("view", "reshape", "view_as", "reshape_as", "flatten", "unflatten"))
_BROADCASTS = frozenset(("add", "sub", "mul", "div", "truediv", "eq", "ne", "masked_fill", "where", "rsub"))
_DRAWS_WEIGHTS = frozenset(("uniform_", "normal_", "kaiming_uniform_"))


class Watch(TorchFunctionMode):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.marks: list[str] = []
        self.is_recorded_run = True
        self._merged: set[tuple[int, ...]] = set()
        """The axes that a reshape of the recorded run has made into one."""
        warnings.simplefilter("always")
        warnings.showwarning = self._note_warning

    def _note_warning(self, message: Warning | str, *where: Any, **more: Any) -> None:
        if "broadcasting" in str(message):
            self.marks += ["broadcast", "warned"]

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = getattr(func, "__name__", "")
        if name in _DRAWS_WEIGHTS:  # most of the time that building a layer takes
            return (args[0] if args else kwargs["tensor"]).fill_(0.01)
        result = func(*args, **(kwargs or {}))
        if name == "randint" and result.numel():
            _draw_the_highest(result, args, kwargs or {})
        elif name == "split" and len(result) == 1:  # a piece is as large as the axis, or larger
            self.marks.append("overrun")
        elif isinstance(result, Tensor) and args:
            if name in _RESHAPES and self._scrambles(args[0].shape, result.shape):
                self.marks.append("scramble")
            elif (name == "__getitem__" and runs_off_the_end(args[0].shape, args[1])) or (
                name == "gather" and _leaves_rows_out(args[0].shape, result.shape)
            ):
                self.marks.append("overrun")
            elif name.strip("_") in _BROADCASTS:
                largest = max((it.numel() for it in args if isinstance(it, Tensor)), default=result.numel())
                if result.numel() > largest:
                    self.marks.append("broadcast")
        return result

    def _scrambles(self, before: Sequence[int], after: Sequence[int]) -> bool:
        """Whether a reshape does more than merge neighbours, or split an axis as it was merged."""
        found = False
        for old, new in _regrouped(before, after):
            if len(old) > 1 and len(new) == 1 and self.is_recorded_run:
                self._merged.add(old)
            in_other_order = new not in self._merged and sorted(new) in map(sorted, self._merged)
            found = found or (len(new) > 1 and (len(old) > 1 or in_other_order))
        return found


def _draw_the_highest(drawn: Tensor, args: Any, kwargs: Any) -> None:
    """Indices that are drawn again must not stay in range by luck."""
    bounds = [it for it in args if isinstance(it, int)]
    drawn.view(-1)[0] = (kwargs["high"] if "high" in kwargs else bounds[-1]) - 1


def _leaves_rows_out(table: Sequence[int], gathered: Sequence[int]) -> bool:
    """`gather` takes an index that is smaller than the table on other axes too."""
    return sum(was != size for was, size in zip(table, gathered)) > 1


def runs_off_the_end(shape: Sequence[int], index: Any) -> bool:
    """Whether a slice asks for more than its axis has, and so gives less."""
    parts = [it for it in (index if isinstance(index, tuple) else (index,)) if it is not None]
    for axis, part in enumerate(parts):
        if part is Ellipsis:
            shape = [*shape[: axis + 1], *shape[len(shape) - len(parts) + axis + 1 :]]
        elif isinstance(part, slice) and isinstance(part.stop, int) and part.stop > shape[axis]:
            return True
    return False


def _regrouped(before: Sequence[int], after: Sequence[int]) -> Iterator[tuple[Sizes, Sizes]]:
    """Each run of axes that a reshape turns into another run. Axes of size 1 do not count."""
    old, new = ({1, *itertools.accumulate(shape, operator.mul)} for shape in (before, after))
    shared = sorted(old & new - {0})
    for low, high in zip(shared, shared[1:]):
        yield _sizes_between(old, low, high), _sizes_between(new, low, high)


def _sizes_between(products: set[int], low: int, high: int) -> Sizes:
    inside = sorted(it for it in products if low <= it <= high)
    return tuple(larger // smaller for smaller, larger in zip(inside, inside[1:]))
