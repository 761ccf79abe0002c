"""Notes the last value of each expression of an instrumented candidate, as source that would make it.

The tool puts a copy of this file beside the candidate, so it imports nothing of the probe.
"""

from __future__ import annotations

import json
import math
import os
import pathlib
import sys
import time
from typing import Any

import torch

_FOLDER = os.path.dirname(os.path.abspath(__file__))
_NOTES = os.path.join(_FOLDER, "shapebisect.notes")
_SCALARS = (bool, int, float, str, bytes, type(None))
_MOST_ITEMS, _MOST_NUMBERS, _LONGEST, _HELD_ELEMENTS = 24, 64, 1500, 1 << 20

_last: dict[int, tuple[int, Any]] = {}
_first: dict[int, int] = {}
_varied: set[int] = set()
_watched: set[int] = set()
_clock = 0
_started, _spent = time.monotonic(), 0.0
# A process that may end without warning writes as it goes: a crashing one, or a worker.
_eager = os.environ.setdefault("SHAPEBISECT_OBSERVED", str(os.getpid())) != str(os.getpid())


class _Described(dict):  # type: ignore[type-arg]
    """Stands in for a value that is too large to keep alive."""


def start(eager: bool, watched: list[int]) -> None:
    global _eager
    _eager = _eager or eager
    _watched.update(watched)
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=lambda: start(True, []))


def seen(number: int, value: Any = None) -> Any:
    global _clock, _spent
    _clock += 1
    before = _last.get(number)
    if before is None:
        _first[number] = _clock
    elif before[1] is not value and not (type(value) in _SCALARS and _equal(before[1], value)):
        _varied.add(number)
    large = type(value) is torch.Tensor and value.numel() > _HELD_ELEMENTS
    _last[number] = (_clock, _Described(_describe(value), object=-_clock) if large else value)
    if _eager:
        now = time.monotonic()
        if before is None or number in _watched or _spent < 0.1 + (now - _started) / 4:
            _write([number])
            _spent += time.monotonic() - now
    return value


def finish() -> None:
    if not _eager:
        _write(list(_last))


def _equal(one: Any, other: Any) -> bool:
    return type(one) is type(other) and bool(one == other)


def _write(numbers: list[int]) -> None:
    described: dict[int, dict[str, Any]] = {}
    rows = []
    for number in numbers:
        clock, value = _last[number]
        if id(value) not in described:
            described[id(value)] = value if type(value) is _Described else _describe(value)
        row = dict(described[id(value)], first=_first[number], last=clock, varied=number in _varied)
        rows.append(json.dumps([number, row]) + "\n")
    with open(_NOTES, "ab", buffering=0) as file:
        file.write("".join(rows).encode())


def _describe(value: Any) -> dict[str, Any]:
    kind = type(value)
    row: dict[str, Any] = {"type": kind.__name__, "object": id(value), "kind": "other", "forms": []}
    try:
        owner = value.__self__ if kind.__name__ == "method" else value
        maker = owner if kind.__name__ == "function" else type(owner)
        if issubclass(kind, torch.Tensor):
            row.update(kind="tensor", shape=list(map(int, value.shape)), grad=value.requires_grad)
        elif kind in _SCALARS:
            row["kind"] = "scalar"
        elif maker.__module__ in ("__main__", "__mp_main__"):
            row["kind"] = "user"
        row["forms"] = [form for form in _forms(value, 3) if len(form) <= _LONGEST]
    except Exception:  # It has no constructor that we know.
        pass
    return row


def _forms(value: Any, depth: int) -> list[str]:
    """Three ways to write the value, each more faithful than the one before."""
    kind, numpy = type(value), sys.modules.get("numpy")
    if kind is float:
        return [_number(round(value, 2)), _number(value), _number(value)]
    if kind is str:
        return [repr(_portable(value))] * 3
    if kind in _SCALARS or kind in (range, slice, torch.dtype, torch.Size):
        return [repr(value)] * 3
    name = value.__name__ if kind.__name__ == "function" else ""
    if name and vars(sys.modules["__main__"]).get(name) is value:
        return [name] * 3
    if kind is torch.device:
        return [repr(str(value))] * 3
    if issubclass(kind, pathlib.PurePath):
        return [f"Path({_portable(str(value))!r})"] * 3
    if issubclass(kind, torch.Tensor):
        return _tensor_forms(value)
    if numpy and issubclass(kind, numpy.generic):
        return [f"np.{kind.__name__}({form})" for form in _forms(value.item(), 0)]
    if numpy and kind is numpy.ndarray:
        dtype = f"dtype={str(value.dtype)!r}"
        exact = f"np.array({_literal(value.tolist())}, {dtype})" if 0 < value.size <= _MOST_NUMBERS else None
        zeros, ones = (f"np.{fill}({value.shape}, {dtype})" for fill in ("zeros", "ones"))
        return [zeros, ones, exact or ones]
    if depth and kind in (list, tuple) and len(value) > _MOST_ITEMS:
        return [f"[{form}] * {len(value)}" for form in _forms(value[-1], depth - 1)]
    if depth and kind in (list, tuple, set, dict) and len(value) <= _MOST_ITEMS:
        items = [_forms(item, depth - 1) for item in value]
        if kind is dict:
            keyed = zip(items, value.values())
            items = [[f"{key[2]}: {form}" for form in _forms(item, depth - 1)] for key, item in keyed]
        single = "({},)" if len(value) == 1 else "({})"
        around = "[{}]" if kind is list else single if kind is tuple else "{{{}}}"
        if value or kind is not set:
            return [around.format(", ".join(item[index] for item in items)) for index in range(3)]
    raise LookupError


def _portable(text: str) -> str:
    """A path in this candidate's folder means the same place in the next one's."""
    return text.replace(_FOLDER + os.sep, "").replace(_FOLDER, ".")


def _tensor_forms(tensor: Any) -> list[str]:
    options = ""
    if tensor.dtype != torch.float32:
        options += f", dtype={tensor.dtype}"
    if tensor.device.type != "cpu":
        options += f", device={tensor.device.type!r}"
    if tensor.requires_grad:
        options += ", requires_grad=True"
    values, layout = tensor.detach(), ""
    if not values.is_contiguous():
        order = sorted(range(values.dim()), key=lambda axis: -values.stride(axis))
        if values.permute(*order).is_contiguous():
            values = values.permute(*order)
            back = tuple(order.index(axis) for axis in range(len(order)))
            layout = ".t()" if len(order) == 2 else f".permute{back}"
    shape = tuple(map(int, values.shape))
    sizes = ", ".join(map(str, shape)) or "()"
    forms = [f"torch.{fill}({sizes}{options})" for fill in ("zeros", "ones", "randn")]
    try:
        flat = values.reshape(-1)
        if values.is_floating_point():
            odd = flat[~torch.isfinite(flat)] if flat.numel() <= _HELD_ELEMENTS else flat[:0]
            if odd.numel():
                forms[1] = f"torch.full({shape}, {_number(odd[0].item())}{options})"
        else:
            least = flat.min().item()
            extreme = least if least < 0 else flat.max().item()
            forms[1] = forms[2] = f"torch.full({shape}, {extreme}{options})"
        if flat.numel() <= _MOST_NUMBERS:
            forms[2] = f"torch.tensor({_literal(values.tolist())}{options})"
    except Exception:  # It is empty, or has no values to read.
        pass
    return [form + layout for form in forms]


def _number(value: Any) -> str:
    return f'float("{value}")' if isinstance(value, float) and not math.isfinite(value) else repr(value)


def _literal(value: Any) -> str:
    if isinstance(value, list):
        return "[" + ", ".join(map(_literal, value)) + "]"
    return _number(float(f"{value:.7g}") if isinstance(value, float) else value)
