"""A tensor as a graph knows it: its metadata, and what to fill it with if it becomes an input."""

import itertools
import math
import struct
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal, TypeAlias

from shapebisect.model.argument import Arg
from shapebisect.model.failure import Place

Number: TypeAlias = bool | int | float | complex
Shape: TypeAlias = tuple[int, ...]

_CODES = {
    "bool": "?",
    "uint8": "B",
    "int8": "b",
    "int16": "h",
    "int32": "i",
    "int64": "q",
    "float16": "e",
    "bfloat16": "H",
    "float32": "f",
    "float64": "d",
    "complex64": "ff",
    "complex128": "dd",
}


def is_inexact(dtype: str) -> bool:
    return "float" in dtype or "complex" in dtype


def can_hold_data(dtype: str) -> bool:
    return dtype in _CODES


def item_bytes(dtype: str) -> int:
    return struct.calcsize(f"<{_CODES[dtype]}")


def unpack(data: bytes, dtype: str) -> list[Number]:
    code = _CODES[dtype][0]
    flat = struct.unpack(f"<{len(data) // struct.calcsize(code)}{code}", data)
    if dtype == "bfloat16":  # the upper half of a float32
        return list(
            struct.unpack(f"<{len(flat)}f", struct.pack(f"<{len(flat)}I", *(half << 16 for half in flat)))
        )
    if "complex" in dtype:
        return [complex(real, imaginary) for real, imaginary in zip(flat[::2], flat[1::2], strict=True)]
    return list(flat)


def pack_integers(numbers: Sequence[int], dtype: str) -> bytes:
    return struct.pack(f"<{len(numbers)}{_CODES[dtype]}", *numbers)


@dataclass(frozen=True)
class Fill:
    kind: Literal["full", "randn", "rand", "data"] = "full"
    number: Number = 0
    data: bytes = b""
    """The elements in row-major order."""


ZEROS, ONES, RANDN, RAND = Fill(), Fill(number=1), Fill("randn"), Fill("rand")


@dataclass(frozen=True)
class Layout:
    """How a tensor lies in memory, in terms that survive a change of its sizes."""

    order: tuple[int, ...] = ()
    """Its dimensions from the outermost in memory to the innermost; empty if that is their own order."""
    expanded: tuple[int, ...] = ()
    gapped: bool = False

    @staticmethod
    def of(shape: Shape, stride: Shape) -> "Layout":
        if len(stride) != len(shape) or 0 in shape:
            return CONTIGUOUS
        expanded = tuple(axis for axis, size in enumerate(shape) if size > 1 and stride[axis] == 0)
        real = [axis for axis, size in enumerate(shape) if size > 1 and stride[axis]]
        nested = sorted(real, key=lambda axis: -stride[axis])
        gapped = any(
            stride[axis] != math.prod(shape[it] for it in nested[at + 1 :]) for at, axis in enumerate(nested)
        )
        moved = iter(nested)
        order = tuple(next(moved) if axis in real else axis for axis in range(len(shape)))
        return Layout(order if nested != real else (), expanded, gapped)

    def without_axis(self, gone: int) -> "Layout":
        def renumbered(axes: tuple[int, ...]) -> tuple[int, ...]:
            return tuple(axis - (axis > gone) for axis in axes if axis != gone)

        order = renumbered(self.order)
        return Layout(order if list(order) != sorted(order) else (), renumbered(self.expanded), self.gapped)


CONTIGUOUS = Layout()


@dataclass(frozen=True)
class Range:
    low: int | float
    high: int | float
    nans: int = 0
    infinities: int = 0


@dataclass(frozen=True)
class Batch:
    """One batch of a DataLoader."""

    number: int
    """Counted from 1 in its epoch."""
    indices: tuple[int, ...]
    loader: Place | None
    item: Place | None
    """Where the dataset hands an item over."""
    length: int | None
    batch_size: int | None
    drop_last: bool


@dataclass(frozen=True)
class Unregistered:
    """How a module holds a tensor where `.to()` does not look."""

    owner: str
    """The module's class."""
    attribute: str
    container: str
    """The type of the list or dict that the attribute is, if it is one."""
    in_a_layer: bool


@dataclass(frozen=True)
class Value:
    """One state of one tensor; or, without a shape, an object such as a layer or an optimizer."""

    id: int
    shape: Shape | None = None
    dtype: str = ""
    device: str = "cpu"
    layout: Layout = CONTIGUOUS
    requires_grad: bool = False
    leaf: bool = True
    sparse: bool = False
    dual: bool = False
    fill: Fill = ZEROS
    storage: int = 0
    name: str = ""
    path: str = ""
    """Its path in the model, if it is a layer or a parameter."""
    stack: tuple[Place, ...] = ()
    was: Shape | None = None
    range: Range | None = None
    batch: Batch | None = None
    owner: tuple[int, str] | None = None
    """The object whose attribute it is, and that attribute."""
    parts: tuple[int, ...] = ()
    """For a layer: its parameters and buffers."""
    unregistered: Unregistered | None = None
    hooks: tuple[Arg, ...] = ()
    gradient: int | None = None
    mesh: Shape = ()
    placements: tuple[str, ...] = ()
    """For a DTensor: how it lies along each axis of its mesh, such as `Shard(0)`."""

    @property
    def spread(self) -> str:
        return f"a DTensor as [{', '.join(self.placements)}] on a mesh of {self.mesh}" if self.mesh else ""

    @property
    def numel(self) -> int:
        return math.prod(self.shape or ())

    @property
    def label(self) -> str:
        return self.path or self.name

    def numbers(self) -> list[Number]:
        """Its elements, if they are known."""
        return unpack(self.fill.data, self.dtype) if self.fill.kind == "data" else []

    def resized(self, shape: Shape, from_end: bool = False) -> "Value":
        """With other sizes. Data is cut to its first or last part, or repeated."""
        if self.fill.kind != "data" or self.shape is None or shape == self.shape:
            return replace(self, shape=shape)
        if not self.numel or not math.prod(shape):
            return replace(self, shape=shape, fill=ZEROS)
        data, step = self.fill.data, len(self.fill.data) // self.numel
        offsets = []
        for old, new in zip(self.shape[::-1], shape[::-1], strict=True):
            start = max(0, old - new) if from_end else 0
            offsets.append([(start + index) % old * step for index in range(new)])
            step *= old
        width = len(data) // self.numel
        starts = map(sum, itertools.product(*offsets[::-1]))
        return replace(
            self, shape=shape, fill=Fill("data", data=b"".join(data[at : at + width] for at in starts))
        )
