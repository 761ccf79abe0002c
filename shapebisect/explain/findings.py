"""What the recorded run says of the failure, beyond its lines."""

import math
import re
from collections.abc import Iterator

from shapebisect.explain.batches import odd_one_out
from shapebisect.explain.case import Case
from shapebisect.explain.numbers import megabytes
from shapebisect.facts.backends import backend_of
from shapebisect.model.value import Value, is_inexact


def no_tensors(case: Case) -> Iterator[str]:
    failure = case.failure
    if (
        failure.phase == "python"
        and failure.kind == "exception"
        and case.capture.trace
        and "state_dict" not in failure.message
    ):
        yield "No tensor op failed: this is an ordinary Python error."


def absent_module(case: Case) -> Iterator[str]:
    if absent := re.fullmatch(r"No module named '([^'.]+)'", case.message):
        yield (
            f"The interpreter that ran it finds no `{absent[1]}`. "
            "Suggestion: install it there, or name another interpreter with --python."
        )


def state_dict(case: Case) -> Iterator[str]:
    pattern = r"size mismatch for (\S+): .*?Size\((\[.*?\])\).*?Size\((\[.*?\])\)"
    for name, saved, built in re.findall(pattern, case.failure.message)[:3]:
        yield f"`{name}` has shape {saved} in the state dict, and {built} in the model."


def dataset_item(case: Case) -> Iterator[str]:
    odd, trace = odd_one_out(case), case.trace
    if odd is not None:
        yield f"Dataset item {odd[0]} has shape {odd[1].shape}; most items in its batch have {odd[2]}."
    elif trace.item is not None:
        yield f"It fails on dataset item {trace.item}."
    elif trace.fetching is not None and trace.fetching.indices:
        yield f"It fails on the batch of dataset items {', '.join(map(str, trace.fetching.indices[:16]))}."


def non_finite_operands(case: Case) -> Iterator[str]:
    fault = case.fault
    for value in case.operands if case.failure.kind != "nan" and fault else ():
        if value.range and value.range.nans:
            name = case.name(value, f"The input of shape {value.shape}")
            yield f"{name} holds {value.range.nans:,} NaN among its {value.numel:,} values."
            if fault is not None and case.graph.title(fault).startswith("torch.linalg"):
                yield "PyTorch's docs warn that non-finite input to torch.linalg may raise or crash."
            return


def birth_of_nan(case: Case) -> Iterator[str]:
    fault, phase = case.fault, case.failure.phase
    if case.failure.kind != "nan" or fault is None:
        return
    op = "the backward of " * (phase == "backward") + case.called(fault)
    where = f"The NaN is born at step {fault.step:,}, in {op}"
    inputs = [value for value in case.operands if is_inexact(value.dtype)]
    outputs = case.graph.tensors(fault.outputs)
    position = _position(
        inputs[0] if phase == "backward" and inputs else outputs[0] if outputs else None, phase
    )
    # What a decomposition makes of one element depends on all the others.
    if position is None or re.match(r"torch\.linalg\.(?!\w*norm)", case.graph.title(fault)):
        yield where + "."
        return
    holder = inputs[0] if phase == "backward" else outputs[0]
    row = f", row {position // (holder.numel // holder.shape[0])}" if holder.shape else ""
    there = [
        f"{case.name(value, 'its input')} is {value.numbers()[position if value.numel > 1 else 0]:.6g}"
        for value in inputs
        if value.fill.kind == "data" and (value.shape == holder.shape or value.numel == 1 < len(inputs))
    ]
    yield where + row + (f", where {' and '.join(there)}." if there else ".")


def _position(value: Value | None, phase: str) -> int | None:
    """The element at fault: in forward the first NaN; in backward the first zero or infinite input."""
    numbers = value.numbers() if value is not None else []
    if phase == "backward":
        return next((at for at, it in enumerate(numbers) if it == 0 or abs(it) == math.inf), None)
    return next((at for at, it in enumerate(numbers) if it != it), None)


def divergence(case: Case) -> Iterator[str]:
    if case.trace.divergence is not None:
        (first, least), (last, most) = case.trace.divergence
        overflowed = " until they overflowed" * (case.failure.kind == "nan")
        yield (
            f"The values grew step by step{overflowed}: the loss "
            f"went from {least:.3g} at step {first:,} to {most:.3g} at step {last:,}. "
            "Suggestion: a lower learning rate, scaled inputs, or gradient clipping."
        )


def size_of_error(case: Case) -> Iterator[str]:
    if case.capture.error is not None:
        error, scale = case.capture.error
        what = {"backward": "gradient", "optimizer": "weight update"}.get(case.failure.phase, "result")
        yield f"In the real run, a {what} of up to {scale:.3g} is off by {error:.3g} against float64."


def compilation(case: Case) -> Iterator[str]:
    if case.trace.eager_error is not None:
        yield f"It fails without torch.compile too, with {case.trace.eager_error[0]}: {case.message}"
    reduced = case.reduced
    for backend in {backend_of(reduced, op) for op in reduced.ops} - {None} if reduced else ():
        yield f"The lightest backend that fails is {backend}."


def device(case: Case) -> Iterator[str]:
    reduced = case.reduced
    ran_on = {value.device for value in case.operands} - {"cpu", "meta"}
    if reduced is not None and ran_on and all(value.device == "cpu" for value in reduced.values.values()):
        yield f"It failed on {min(ran_on)}, and fails in the same way on cpu."


def memory(case: Case) -> Iterator[str]:
    graph, largest = case.trace.graph, case.trace.largest
    if largest:
        sizes = (
            f"{graph.values[it].label or graph.values[it].shape} {megabytes(size)}" for it, size in largest
        )
        yield f"The largest live tensors: {', '.join(sizes)}."


def findings_of(case: Case) -> Iterator[str]:
    rules = (
        no_tensors,
        absent_module,
        state_dict,
        dataset_item,
        non_finite_operands,
        birth_of_nan,
        divergence,
        size_of_error,
    )
    for rule in (*rules, compilation, device, memory):
        yield from rule(case)
