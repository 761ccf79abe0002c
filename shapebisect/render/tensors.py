"""Spells a tensor that a repro must construct."""

import json
import math
import struct

from shapebisect.model.value import Fill, Number, Shape, Value, is_inexact

LONGEST_LITERAL = 32


def number(value: Number) -> str:
    if isinstance(value, float) and not math.isfinite(value):
        return "torch.nan" if math.isnan(value) else "torch.inf" if value > 0 else "-torch.inf"
    if isinstance(value, complex):
        return f"complex({number(value.real)}, {number(value.imag)})"
    if type(value) is int and value >= 1 << 16:
        for offset, suffix in ((0, ""), (1, " + 1"), (-1, " - 1")):
            if (value - offset).bit_count() == 1:
                return f"2**{(value - offset).bit_length() - 1}{suffix}"
    return repr(value)


def string(text: str) -> str:
    return json.dumps(text, ensure_ascii=False) if text.isprintable() else ascii(text)


def shape_text(shape: Shape) -> str:
    return "(" + ", ".join(map(number, shape)) + ("," if len(shape) == 1 else "") + ")"


def needs_file(value: Value) -> bool:
    return value.fill.kind == "data" and value.numel > LONGEST_LITERAL


def construct(value: Value, file: str, must_be_leaf: bool, must_not_be_leaf: bool) -> str:
    shape, layout, fill = value.shape or (), value.layout, value.fill
    base = tuple(1 if axis in layout.expanded else size for axis, size in enumerate(shape))
    order = layout.order or tuple(range(len(shape)))
    back = ", ".join(str(order.index(axis)) for axis in range(len(shape)))
    stored = tuple(base[axis] for axis in order)
    after = ""
    if fill.kind == "data":
        if layout.order:
            after += f".permute({', '.join(map(str, order))}).contiguous()"
        if layout.gapped and shape:
            after += ".repeat_interleave(2, -1)"
    elif layout.gapped and shape:
        stored = (*stored[:-1], 2 * stored[-1])
    after += "[..., ::2]" if layout.gapped and shape else ""
    if layout.order:
        after += ".t()" if len(shape) == 2 else f".permute({back})"
    after += f".expand({', '.join(map(number, shape))})" if layout.expanded else ""
    after += ".to_sparse()" if value.sparse else ""

    late_grad = value.requires_grad and (needs_file(value) or value.sparse or (must_be_leaf and bool(after)))
    options = [f'device="{value.device}"'] if value.device != "cpu" and not needs_file(value) else []
    options += ["requires_grad=True"] if value.requires_grad and not late_grad else []
    if needs_file(value):
        head = f'torch.from_file("{file}", size={math.prod(base)}, dtype=torch.{value.dtype})'
        head += f".view({', '.join(map(str, base))})" if len(base) > 1 else ""
        # Autograd treats a view of a leaf otherwise than a leaf.
        if value.device != "cpu":
            head += f'.to("{value.device}")'
        elif value.requires_grad:
            head += ".clone()"
    else:
        head = _constructor(value.resized(base), stored, options)
    after += ".requires_grad_()" if late_grad else ""
    return head + after + (".clone()" if must_not_be_leaf and value.requires_grad else "")


def stored_bytes(value: Value) -> bytes:
    shape = tuple(1 if axis in value.layout.expanded else size for axis, size in enumerate(value.shape or ()))
    return value.resized(shape).fill.data


def _constructor(value: Value, shape: Shape, options: list[str]) -> str:
    fill: Fill = value.fill
    sizes = ", ".join(map(number, shape)) or "()"
    inferred = "bool" if value.dtype == "bool" else "float32" if is_inexact(value.dtype) else "int64"
    if fill.kind == "data":
        call = f"tensor({_literal(value.numbers(), value.shape or (), value.dtype)}"
    elif fill.kind != "full" or fill.number in (0, 1):
        name = fill.kind if fill.kind != "full" else "ones" if fill.number else "zeros"
        call, inferred = f"{name}({sizes}", "float32"
    elif math.prod(shape) == 1:
        call = f"tensor({_literal([fill.number], shape, value.dtype)}"
    else:
        call = f"full({shape_text(shape)}, {_element(fill.number, value.dtype)}"
    dtype = "long" if value.dtype == "int64" else value.dtype
    if value.dtype != inferred:
        options = [f"dtype=torch.{dtype}", *options]
    return "torch." + ", ".join([call, *options]) + ")"


def _literal(numbers: list[Number], shape: Shape, dtype: str) -> str:
    if not shape:
        return _element(numbers[0], dtype)
    width = math.prod(shape[1:])
    rows = (_literal(numbers[row * width : (row + 1) * width], shape[1:], dtype) for row in range(shape[0]))
    return "[" + ", ".join(rows) + "]"


def _element(value: Number, dtype: str) -> str:
    if not is_inexact(dtype) or isinstance(value, complex):
        return number(value)
    value = float(value)
    if dtype != "float64" and math.isfinite(value) and abs(value) < 3.4e38:
        # The fewest digits that give the same float32.
        shorter = (float(f"{value:.{digits}g}") for digits in range(1, 10))
        value = next(
            (it for it in shorter if abs(it) < 3.4e38 and struct.pack("f", it) == struct.pack("f", value)),
            value,
        )
    return number(value)
