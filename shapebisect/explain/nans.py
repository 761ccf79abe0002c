"""What the diagnoses of a NaN share: where it was born, and of which values."""

import math

from shapebisect.explain.case import Case
from shapebisect.model.graph import Op
from shapebisect.model.value import Value, is_inexact

_ELEMENTWISE = frozenset(
    [
        "log",
        "log2",
        "log10",
        "log1p",
        "sqrt",
        "rsqrt",
        "pow",
        "**",
        "div",
        "true_divide",
        "/",
        "mul",
        "*",
        "add",
        "+",
        "sub",
        "-",
        "reciprocal",
        "acos",
        "arccos",
        "asin",
        "arcsin",
        "atanh",
        "acosh",
        "atan2",
        "exp",
        "sin",
        "cos",
        "tan",
        "xlogy",
        "fmod",
        "remainder",
        "%",
    ]
)


def birth(case: Case) -> tuple[str, ...]:
    """The findings that say at which step, op and element the NaN was born."""
    fault = case.fault
    if fault is None:
        return ()
    in_backward = case.failure.phase == "backward"
    op = f"the backward of {case.called(fault)}" if in_backward else case.called(fault)
    detail = _zero_in_input(case, fault) if in_backward else _first_nan_made(case, fault)
    return (f"The NaN is born at step {fault.step:,}, in {op}{detail}.",)


def first_nan(value: Value) -> int | None:
    return next((at for at, number in enumerate(value.numbers()) if number != number), None)


def row_of(value: Value, position: int) -> int:
    return position // math.prod((value.shape or ())[1:])


def _first_nan_made(case: Case, fault: Op) -> str:
    """Only of an elementwise op is it known which elements made which."""
    outputs = case.graph.tensors(fault.outputs)
    position = first_nan(outputs[0]) if outputs else None
    if position is None:
        return ""
    row = f", row {row_of(outputs[0], position)}" if outputs[0].shape else ""
    if case.graph.short_title(fault).rstrip("_=") not in _ELEMENTWISE:
        return row
    inputs = [it for it in case.operands if is_inexact(it.dtype) and it.numbers()]
    there = [
        f"{case.name(it, 'its input')} is {it.numbers()[position if it.numel > 1 else 0]:.6g}"
        for it in inputs
        if it.shape == outputs[0].shape or it.numel == 1
    ]
    return f"{row}, where {' and '.join(there)}" if there else row


def _zero_in_input(case: Case, fault: Op) -> str:
    """The gradient is not recorded element by element, so this tells only what the input held."""
    if case.graph.short_title(fault) not in (
        "sqrt",
        "rsqrt",
        "log",
        "log2",
        "log10",
        "pow",
        "**",
        "reciprocal",
    ):
        return ""
    for value in case.operands[:1]:
        if 0 in (numbers := value.numbers()):
            row = f" in row {row_of(value, numbers.index(0))}" if value.shape else ""
            return f"; {case.name(value, 'its input')} holds 0{row}"
    return ""
