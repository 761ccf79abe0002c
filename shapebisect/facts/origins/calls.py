"""Follows a call: into a function of the user's to its `return`, or as text that a replay may run."""

import ast
import math
import re
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from shapebisect.facts.origins import unrun
from shapebisect.facts.origins.attributes import children_of, sized_subject
from shapebisect.facts.origins.names import is_skipped
from shapebisect.facts.origins.operators import computed
from shapebisect.facts.origins.scopes import Scope
from shapebisect.facts.origins.terms import (
    UNKNOWN,
    Defined,
    Known,
    Term,
    composed,
    is_known,
    joined,
    known,
    same,
)
from shapebisect.facts.source import last_name, own_nodes
from shapebisect.model.argument import Ref, Symbol
from shapebisect.model.variables import ModuleCall, ObjectRef

if TYPE_CHECKING:
    from shapebisect.facts.origins.resolver import Resolver

_ON_NUMBERS: dict[str, Callable[..., Any]] = {
    **{it.__name__: it for it in (abs, bool, float, int, list, max, min, round, sum, tuple)},
    **{
        f"math.{it.__name__}": it for it in (math.ceil, math.floor, math.log, math.log2, math.prod, math.sqrt)
    },
    "numpy.prod": math.prod,
    "numpy.sqrt": math.sqrt,
}
_COMPUTES = re.compile(r"(math|einops|torch(\.(nn(\.functional|\.utils\.rnn)?|linalg|fft|special))?)\.\w+")
"""A replay calls nothing else."""
_DRAWS_INDICES = ("randint", "randperm", "multinomial")
_ONLY_WRAPS = ("Parameter", "Variable")
_MOVES = ("cuda", "cpu", "pin_memory")
_MAY_RETURN_ITSELF = frozenset(
    ("contiguous", "to", "type", "type_as", "float", "double", "long", "int", "bool", "flatten", "dropout")
)
"""The recorder keeps no op that hands back the very tensor that it was given."""


def follow_call(resolver: "Resolver", node: ast.Call, scope: Scope, hint: Known) -> Term:
    name = last_name(node)
    if scope.assigned is None and (finished := resolver.timeline.finished_calls(node, scope)):
        return _module_result(resolver, node, scope, finished[-1])
    if isinstance(node.func, ast.Attribute) and name in ("size", "numel"):
        return _size(resolver, node, node.func, scope)
    if isinstance(node.func, ast.Name) and name == "len" and len(node.args) == 1:
        return _length(resolver, sized_subject(resolver, node, node.args[0], scope))
    callee = resolver.follow(node.func, scope)
    never_ran = scope.assigned is not None or not resolver.index.has(node)
    if never_ran and (inlined := unrun.call_of(resolver, callee, node, scope)):
        return inlined
    if isinstance(callee.value, Defined) and isinstance(callee.value.node, ast.FunctionDef):
        function = callee.value.node
        return _returned(resolver, Scope(function, scope.time, scope, node, owner=callee.value.owner), hint)
    if not never_ran and not is_known(callee.value) and callee.pieces is None:
        # What a loop or a table has handed out is known by the ops that ran in it.
        entered = resolver.timeline.function_entered(node, scope)
        if isinstance(entered, ast.FunctionDef) and (entered.name == name or isinstance(node.func, ast.Name)):
            return _returned(resolver, Scope(entered, scope.time, scope, node), hint)
    if isinstance(node.func, ast.Attribute) and name in _MOVES:
        return resolver.follow(node.func.value, scope, hint)
    if name in _ONLY_WRAPS and node.args:
        inner = resolver.follow(node.args[0], scope)
        shapes = {resolver.shape_of(inner.value), resolver.shape_of(hint)} - {None}
        return composed(inner.value if len(shapes) > 1 else UNKNOWN, inner)
    term = _as_text(resolver, node, callee, scope, is_input=not never_ran and is_known(hint))
    ops = [] if never_ran else resolver.timeline.ops_at(node, scope)
    if ops and ops[-1].result is not None and not resolver.timeline.is_written_out(ops[-1]):
        # Its ops are a library's, which has worked out their sizes itself.
        return Term(known(ops[-1].result), term.pieces) if term.pieces else resolver.result_of(ops[-1])
    if name in _MAY_RETURN_ITSELF and not never_ran and not isinstance(callee.value, ObjectRef):
        return _unchanged(resolver, node, callee, scope, hint)
    return term


def _size(resolver: "Resolver", node: ast.Call, method: ast.Attribute, scope: Scope) -> Term:
    subject = sized_subject(resolver, node, method.value, scope)
    shape = resolver.shape_of(subject.value)
    axes = [resolver.follow(it, scope) for it in (*node.args, *(it.value for it in node.keywords))]
    value: Known = UNKNOWN
    if shape is not None and method.attr == "numel":
        value = math.prod(shape)
    elif shape is not None:
        value = computed(lambda axis: shape[axis], axes[0].value) if axes else shape
    return composed(value, subject, f".{method.attr}(", *axes[:1], ")")


def _length(resolver: "Resolver", subject: Term) -> Term:
    shape, owner = resolver.shape_of(subject.value), resolver.object(subject.value)
    if owner is not None:
        return Term(len(children_of(owner)) or UNKNOWN)
    value = len(subject.value) if isinstance(subject.value, tuple | list | dict) else UNKNOWN
    return composed(shape[0] if shape else value, "len(", subject, ")")


def _unchanged(resolver: "Resolver", node: ast.Call, callee: Term, scope: Scope, hint: Known) -> Term:
    """A call that had nothing to do may have something once an edit has changed its tensor."""
    if isinstance(callee.value, Symbol) and node.args:
        given = node.args[0]
    elif isinstance(node.func, ast.Attribute):
        given = node.func.value
    else:
        return Term()
    subject = resolver.follow(given, scope, hint)
    if isinstance(node.func, ast.Attribute) and given is node.func.value:
        callee = composed(UNKNOWN, subject, f".{node.func.attr}")
    term = _as_text(resolver, node, callee, scope, is_input=False)
    value = subject.value if isinstance(subject.value, Ref) else UNKNOWN
    return Term(value, term.pieces) if term.pieces else subject


def _as_text(resolver: "Resolver", node: ast.Call, callee: Term, scope: Scope, is_input: bool) -> Term:
    arguments = arguments_of(resolver, node, scope)
    terms = [piece for item in arguments for piece in item if isinstance(piece, Term)]
    name = last_name(node)
    value: Known = UNKNOWN
    function: list[str | Term] = [callee]
    # Indices that are drawn again would not be the ones that the run had.
    if resolver.acts(name) or (is_input and name in _DRAWS_INDICES):
        return Term(leads=(callee, *terms))
    if isinstance(callee.value, Symbol):
        dotted = callee.value.text
        if dotted in _ON_NUMBERS and not node.keywords:
            function, value = (
                [dotted.replace("numpy", "math")],
                computed(_ON_NUMBERS[dotted], *(it.value for it in terms)),
            )
        elif dotted == "torch.device":
            return resolver.constant("cpu")
        elif not _COMPUTES.fullmatch(dotted):
            return Term(leads=tuple(terms))
    elif isinstance(node.func, ast.Attribute) and callee.pieces is not None:
        subject = resolver.follow(node.func.value, scope)
        if name.endswith("_") and not name.startswith("_"):
            function = ["own(", subject, f").{name}"]
        elif name == "dim" and (shape := resolver.shape_of(subject.value)) is not None:
            value = len(shape)
    return composed(value, *function, "(", *joined(arguments), ")")


def arguments_of(resolver: "Resolver", node: ast.Call, scope: Scope) -> list[list[str | Term]]:
    found: list[list[str | Term]] = []
    for given in node.args:
        if isinstance(given, ast.Starred):
            found.append(["*", resolver.follow(given.value, scope)])
        else:
            found.append([resolver.follow(given, scope)])
    for keyword in node.keywords:
        if keyword.arg != "device":  # a replay runs on the CPU
            found.append([f"{keyword.arg}=" if keyword.arg else "**", resolver.follow(keyword.value, scope)])
    return found


def _module_result(resolver: "Resolver", node: ast.AST, scope: Scope, call: ModuleCall) -> Term:
    module = resolver.object(call.module)
    forward = resolver.bindings.method(module.kind, "forward") if module and module.is_users else None
    if forward is not None:
        term = _returned(resolver, Scope(forward, call.end, scope, node, call), call.result)
    elif (
        resolver.is_layer(call.module)
        and isinstance(node, ast.Call)
        and not _is_inside(resolver, node, scope, call)
    ):
        layer = resolver.constant(call.module)
        term = composed(call.result, layer, "(", *joined(arguments_of(resolver, node, scope)), ")")
    else:
        term = handed_on(resolver, node, scope, call.result, call.end - 1) or Term()
    return term if same(term.value, call.result) else Term(call.result)


def _is_inside(resolver: "Resolver", node: ast.AST, scope: Scope, call: ModuleCall) -> bool:
    return bool(resolver.timeline.running_calls((node, *scope.sites), call.start))


def handed_on(resolver: "Resolver", node: ast.AST, scope: Scope, value: Known, time: int) -> Term | None:
    """Inside a `Sequential`: the result of the module that returned last before this time, if it is that."""
    around = resolver.timeline.running_calls((node, *scope.sites), time)
    earlier = [it for it in resolver.timeline.finished_calls(node, scope) if it.end <= time]
    if around and earlier and earlier[-1].start > around[0].start and same(earlier[-1].result, value):
        return _module_result(resolver, node, scope, earlier[-1])
    return None


def _returned(resolver: "Resolver", scope: Scope, hint: Known) -> Term:
    """A function that runs off its end stands for the None that it gives."""
    function = scope.function
    assert isinstance(function, ast.FunctionDef)
    inside = list(own_nodes(function))
    if any(isinstance(node, ast.Yield | ast.YieldFrom) for node in inside):
        return Term()
    returns = [
        node for node in inside if isinstance(node, ast.Return) and not is_skipped(resolver, node, scope)
    ]
    # With no hint, a `return` under a condition that is not known is less likely than the last.
    for statement in reversed(returns):
        term = resolver.follow(statement.value, scope, hint) if statement.value else resolver.constant(None)
        if not is_known(hint) or same(term.value, hint):
            return term
    if hint is None or not returns:
        return resolver.standing_for(function, scope, resolver.constant(None))
    return Term()
