"""Finds the conflict by experiment: which change to which of its operands lets the failing op pass?"""

import itertools
import math
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from shapebisect.explain.conflict.replay import Overrides, TensorFact
from shapebisect.explain.conflict.slice import ITSELF, Slice
from shapebisect.model.argument import Ref
from shapebisect.model.value import CONTIGUOUS, Shape, Value, is_inexact

Aspect = Literal["layout", "range", "dtype", "size"]
_USUAL_DTYPES = ("float32", "int64", "bool")
MOST_OPERANDS, MOST_SIZES = 6, 16


@dataclass(frozen=True)
class Probe:
    """Another tensor in the place of a recorded one."""

    aspect: Aspect
    value: Value
    instead: TensorFact

    def overrides(self, piece: Slice) -> Overrides:
        cell = piece.resolver.constant(Ref(self.value.id)).name
        now, zeros = self.instead, self.aspect == "range"
        text = f"remade({ITSELF}, {self.value.shape}, {now.shape}, torch.{now.dtype}, {zeros})"
        return {cell: text} if cell in piece.cells else {}

    @property
    def resizes(self) -> list[tuple[int, int]]:
        """Each size that it changes, with the new size."""
        before, after = self.value.shape or (), self.instead.shape
        pairs = zip(before, after, strict=True) if len(before) == len(after) else ()
        return [(old, new) for old, new in pairs if old != new]


def probes_of(piece: Slice, stated: Iterable[int]) -> list[Probe]:
    """`stated` are the numbers of the error's message."""
    if piece.fault is None:
        return []
    graph, fault = piece.graph, piece.fault
    operands = graph.tensors(dict.fromkeys(fault.inputs))[:MOST_OPERANDS]
    given = [it for it in (*fault.nodes, *getattr(graph.build_of(fault), "nodes", ())) if type(it) is int]
    sizes = [*sorted(stated), *given, *(size for it in operands for size in it.shape or ())]
    dtypes = [*(piece.spelling.dtype_of(it) for it in graph.reads(fault)), *_USUAL_DTYPES]
    return [
        probe
        for value in operands
        for probe in _changes_of(value, piece.spelling.dtype_of(value), sizes, dtypes, given)
    ]


def _changes_of(
    value: Value, dtype: str, sizes: list[int], dtypes: list[str], given: list[int]
) -> Iterator[Probe]:
    shape = value.shape or ()
    if value.layout != CONTIGUOUS:
        yield Probe("layout", value, TensorFact(shape, dtype))
    if not is_inexact(dtype):
        yield Probe("range", value, TensorFact(shape, dtype))
    for other in dict.fromkeys(dtypes):
        if other != dtype:
            yield Probe("dtype", value, TensorFact(shape, other))
    for axis, size in enumerate(shape):
        # A reshape asks for a number of elements, and not for a size.
        rest = max(value.numel // max(size, 1), 1)
        fitting = math.prod(it for it in given if it > 0) // rest
        for new in [it for it in dict.fromkeys([fitting, *sizes]) if it > 0 and it != size][:MOST_SIZES]:
            yield Probe("size", value, TensorFact((*shape[:axis], new, *shape[axis + 1 :]), dtype))


def row_size(piece: Slice) -> int | None:
    if piece.fault is None or piece.graph.short_title(piece.fault) not in ("view", "reshape"):
        return None
    return next((math.prod(it.shape[1:]) for it in piece.graph.tensors(piece.fault.inputs) if it.shape), None)


def channels_taken(piece: Slice) -> int | None:
    build = piece.graph.build_of(piece.fault) if piece.fault else None
    if build is None or not re.fullmatch(r"(Conv|ConvTranspose|BatchNorm)2d", piece.graph.short_title(build)):
        return None
    return next((it for it in build.nodes if type(it) is int), None)


def takes_classes(piece: Slice) -> bool:
    return (
        piece.fault is not None and re.search("(?i)entropy|nll", piece.graph.title(piece.fault)) is not None
    )


def table_size(piece: Slice, cures: Iterable[Probe]) -> int | None:
    """The rows of a table, or the classes of a loss: the largest such size that the highest index exceeds."""
    indices = next((it.value for it in cures if it.aspect == "range"), None)
    if piece.fault is None or indices is None or indices.range is None:
        return None
    graph, fault = piece.graph, piece.fault
    shapes = [it.shape for it in graph.reads(fault) if it.id != indices.id and it.shape]
    numbers = [it for it in fault.args if type(it) is int]
    takes_an_axis = numbers and re.search("scatter|gather|index_|take_along", graph.short_title(fault))
    axis = 1 if takes_classes(piece) else fault.keyword("dim", numbers[0] if takes_an_axis else 0)
    sizes = [shape[axis] if isinstance(axis, int) and axis < len(shape) else shape[0] for shape in shapes[:1]]
    sizes = sizes or [it for it in fault.nodes if type(it) is int]
    return max((it for it in sizes if 0 < it <= indices.range.high or indices.range.low < 0), default=None)


@dataclass(frozen=True)
class Conflict:
    passed: tuple[Probe, ...]
    numbers: frozenset[int]
    """Those that the message or a failed check speaks of."""
    table_size: int | None = None
    """If an index is out of range: how many rows or classes there are."""
    is_of_classes: bool = False
    row_size: int | None = None
    """If a reshape fails: how many elements its input has for each row."""
    shapes: tuple[Shape, ...] = ()
    """Of the tensors that the failing op is given."""
    channels: int | None = None
    """If a layer for images fails: how many channels it takes."""
    wants_a_multiple: bool = False
    """Whether a layer cannot be built, because one of `numbers` does not divide another."""

    @cached_property
    def aspect(self) -> Aspect | None:
        """A tensor of new sizes is contiguous and holds zeros too, so the narrowest change decides."""
        found = {probe.aspect for probe in self.passed}
        order: tuple[Aspect, ...] = ("layout", "range", "dtype", "size")
        return next((aspect for aspect in order if aspect in found), None)

    @cached_property
    def cures(self) -> list[Probe]:
        return [probe for probe in self.passed if probe.aspect == self.aspect]

    @cached_property
    def pairs(self) -> frozenset[tuple[int, int]]:
        """The sizes that should be equal, each way round: either may be the wrong one."""
        found = [pair for probe in self.cures for pair in probe.resizes]
        found += [(size, self.row_size) for size in self.numbers if self.row_size and size > 1]
        if not found and self.aspect is None:
            found = list(itertools.combinations(sorted(it for it in self.numbers if it > 0)[-8:], 2))
        return frozenset(found) | {(new, old) for old, new in found}

    @cached_property
    def highest_index(self) -> int | None:
        ranges = [it.value.range for it in self.cures if it.aspect == "range" and it.value.range]
        return int(ranges[0].high) if ranges else None

    def targets(self, number: int) -> set[int]:
        """What a number would have to be, if one side of the conflict is a multiple of it, or holds it."""
        if self.wants_a_multiple:
            return self._dividing(number)
        found = set()
        for old, new in self.pairs:
            if old > 0:
                found |= {number * new / old, number * math.sqrt(new / old)}
            found |= {number + new - old, number + (new - old) / 2}
        if self.highest_index is not None and number <= self.highest_index:
            found.add(self.highest_index + 1)
        return {int(it) for it in found if it > 0 and it == int(it) and it != number}

    def _dividing(self, number: int) -> set[int]:
        """The next multiple of each smaller number, and the nearest smaller divisor of each larger one."""
        found = {math.ceil(number / it) * it for it in self.numbers if 1 < it < number}
        for whole in (it for it in self.numbers if it > number):
            found.update([it for it in range(2, number) if whole % it == 0][-1:])
        return found - {number}

    def may_want(self, number: int, instead: int) -> bool:
        if self.highest_index is not None:
            return instead != number
        return instead in self.targets(number)
