import ast
import re
from collections.abc import Iterator
from dataclasses import replace

from shapebisect.explain.case import Case, source_of
from shapebisect.explain.diagnosis import Diagnosis, Mention, cause
from shapebisect.explain.upstream import entry_of
from shapebisect.explain.variants import passing
from shapebisect.explain.verdicts import on_rejected_input
from shapebisect.model.edit import Edit
from shapebisect.model.graph import Graph, Op
from shapebisect.model.value import Value

_STRIDES = re.compile("(?i)pool|conv|interpolate")


@cause("size-rounded-down", turn="conflict")
def size_rounded_down(case: Case) -> Iterator[Diagnosis]:
    """An odd size is halved and grown back, and then no longer fits the tensor that skipped those steps.

    Example:
        pool, grow, mix = nn.MaxPool2d(2), nn.ConvTranspose2d(3, 3, 2, stride=2), nn.Conv2d(6, 1, 1)
        skip = torch.tensor([[[[float(ord(it)) for it in "eleven long"]] * 8] * 3])
        grown = grow(pool(skip))
        mix(torch.cat([skip, grown], dim=1))

    Silent on:
        skip = torch.ones(2, 3, 8, 12)
        grown = F.interpolate(F.max_pool2d(skip, 4), scale_factor=2)
        torch.cat([skip, grown], dim=1)
    """
    blame = on_rejected_input(case)
    if blame is None or case.fault is None or len(case.operands) != 2 or not case.symptoms.is_about_sizes:
        return
    for skip, grown in (case.operands, case.operands[::-1]):
        for axis in _spatial_axes_that_differ(skip, grown):
            full, regrown = _size(skip, axis), _size(grown, axis)
            shrinking = _op_that_rounds(case.graph, grown, axis, full)
            if shrinking is None:
                continue
            small = _size(case.graph.values[shrinking.outputs[0]], axis)
            says = f"{case.called(shrinking)} rounds {full} to {small}, which grows back to {regrown}"
            variant = passing(case, "size")
            if variant is not None:
                variant = replace(variant, condition=f"when both have size {full} on axis {axis}")
            also = (_where_the_size_enters(case, skip, axis),)
            yield Diagnosis(shrinking.place, says, blame, also=also, passing=variant)
            if edit := _resized(case, skip, grown):
                yield Diagnosis(edit.place, f"gets {skip.shape} and {grown.shape}", blame, edit=edit)
            return


def _size(value: Value, axis: int) -> int:
    return value.shape[axis] if value.shape and axis < len(value.shape) else 0


def _spatial_axes_that_differ(one: Value, other: Value) -> list[int]:
    if one.shape is None or other.shape is None or len(one.shape) != len(other.shape):
        return []
    return [axis for axis in range(2, len(one.shape)) if abs(one.shape[axis] - other.shape[axis]) == 1]


def _op_that_rounds(graph: Graph, grown: Value, axis: int, full: int) -> Op | None:
    """The nearest that took the full size to just the part from which this tensor has grown."""
    regrown, value = _size(grown, axis), grown
    while (maker := graph.makers.get(value.id)) and (given := graph.tensors(maker.inputs)):
        before, after = _size(given[0], axis), _size(value, axis)
        if before == full:
            divides = 0 < after < regrown and regrown % after == 0 and full % (regrown // after) != 0
            return maker if divides and _STRIDES.search(graph.short_title(maker)) else None
        value = given[0]
    return None


def _where_the_size_enters(case: Case, skip: Value, axis: int) -> Mention:
    entry = entry_of(case.graph, skip, lambda it: _size(it, axis) >= _size(skip, axis))
    return Mention(source_of(entry), f"the input has size {_size(entry, axis)} on axis {axis}")


def _resized(case: Case, skip: Value, grown: Value) -> Edit | None:
    assert case.fault is not None
    spot = case.code.expression(case.fault.place)
    if spot is None or case.fault.by_library:
        return None
    node = spot.node
    if isinstance(node, ast.BinOp):
        written = [node.left, node.right]
    else:
        written = getattr(node.args[0], "elts", []) if isinstance(node, ast.Call) and node.args else []
    imports_torch = re.search(r"(?m)^import torch\b(?!\S* as )", case.capture.sources[spot.place.source_key])
    if len(written) != 2 or not imports_torch:
        return None
    target, resized = (spot.part(written[case.operands.index(it)]) for it in (skip, grown))
    if not isinstance(target.node, ast.Name | ast.Attribute | ast.Subscript):  # it would be computed twice
        return None
    text = f"torch.nn.functional.interpolate({resized.text}, size={target.text}.shape[2:])"
    return resized.become(text, f"`{resized.text}` is resized to fit `{target.text}`")
