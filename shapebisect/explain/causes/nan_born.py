import ast
import math
from collections.abc import Iterator

from shapebisect.explain.case import Case
from shapebisect.explain.diagnosis import Diagnosis, Mention, cause
from shapebisect.explain.mentions import what_the_variant_changes, where_it_fails
from shapebisect.explain.nans import birth
from shapebisect.explain.spots import Spot
from shapebisect.explain.variants import search
from shapebisect.model.argument import refs
from shapebisect.model.edit import Edit
from shapebisect.model.graph import Op
from shapebisect.model.report import Blame

_EPSILON = "1e-8"
_UNDEFINED_AT_ZERO = ("sqrt", "rsqrt", "log", "log2", "log10", "pow", "**", "reciprocal")


@cause("nan-born", turn="fallback")
def nan_born(case: Case) -> Iterator[Diagnosis]:
    """An op makes NaN, in forward or backward, from inputs that hold none.

    Example:
        point = torch.ones(3, requires_grad=True)
        distance = (point - 1).square().sum().sqrt()
        distance.backward()

    Silent on:
        torch.ones(3).log() + torch.ones(4)
    """
    fault, origin = case.fault, case.trace.origin
    if case.failure.kind != "nan":
        return
    lines = [(where_it_fails(case), _guarded(case, fault) if fault else None)]
    if origin is not None and fault is not None and origin.id != fault.id:
        makes = "its backward makes" if case.failure.phase == "backward" else "it makes"
        says = f"{case.called(origin)}: {makes} the infinity that the NaN comes of"
        lines.insert(0, (Mention(origin.place, says), _guarded(case, origin)))
    found = search(case)
    also, findings = tuple(what_the_variant_changes(case, found)), (*birth(case), *found.findings)
    for line, edit in lines:
        yield Diagnosis(*line, _blame(fault), also=also, edit=edit, passing=found.passing, findings=findings)


def _blame(fault: Op | None) -> Blame:
    if fault is None:
        return Blame("unclear", "the op that made the NaN was not found")
    if fault.role in ("wrapped", "layer", "step") or fault.package not in ("torch", "user"):
        return Blame("unclear", "the NaN is born inside a fused op, from inputs that hold none")
    return Blame("user", "the op was given values for which its result, or its derivative, is not defined")


def _guarded(case: Case, op: Op) -> Edit | None:
    """Keeps an operand off the one point where the op is not defined. A value far outside is another bug."""
    spot, title = case.code.expression(op.place), case.graph.short_title(op)
    if spot is None or op.by_library or op.role:
        return None
    if -math.inf in op.nodes and title.startswith(("masked_fill", "where")):
        return _finite_mask(spot)
    at = 1 if title in ("/", "div", "true_divide") else 0
    operand, values = _operand(spot, op, at), case.graph.tensors(refs(*op.args[at : at + 1]))
    if operand is None or not values or values[0].range is None:
        return None
    low, high = values[0].range.low, values[0].range.high
    if low == 0 and (at or title in _UNDEFINED_AT_ZERO):
        is_argument = isinstance(spot.node, ast.Call) and operand.node in spot.node.args
        added = f"{operand.atom} + {_EPSILON}"
        return operand.become(
            added if is_argument else f"({added})", f"`{title}` is kept off 0 by {_EPSILON}"
        )
    if title in ("acos", "arccos", "asin", "arcsin") and max(-low, high) < 1.001:
        return operand.become(f"{operand.atom}.clamp(-1 + 1e-7, 1 - 1e-7)", f"`{title}` is kept off 1 and -1")
    return None


def _operand(spot: Spot[ast.expr], op: Op, at: int) -> Spot[ast.expr] | None:
    node = spot.node
    if isinstance(node, ast.BinOp):
        given = [node.left, node.right]
    elif isinstance(node, ast.Call) and op.form == "method" and isinstance(node.func, ast.Attribute):
        given = [node.func.value, *node.args]
    else:
        given = node.args if isinstance(node, ast.Call) else []
    return spot.part(given[at]) if at < len(given) else None


def _finite_mask(call: Spot[ast.expr]) -> Edit | None:
    for argument in map(call.part, getattr(call.node, "args", ())):
        if "inf" in argument.text and "-" in argument.text and not argument.find(ast.Compare):
            return argument.become("-1e9", "a row that is masked whole gets even weights")
    return None
