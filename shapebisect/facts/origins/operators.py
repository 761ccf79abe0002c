"""Literals, arithmetic and conditions."""

import ast
import operator
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from shapebisect.facts.origins.scopes import Scope
from shapebisect.facts.origins.terms import UNKNOWN, Known, Term, composed, is_known, joined, same
from shapebisect.model.argument import Symbol

if TYPE_CHECKING:
    from shapebisect.facts.origins.resolver import Resolver

OPERATORS: dict[type[ast.AST], tuple[str, Callable[..., Any]]] = {
    ast.Add: ("+", operator.add),
    ast.Sub: ("-", operator.sub),
    ast.Mult: ("*", operator.mul),
    ast.Div: ("/", operator.truediv),
    ast.FloorDiv: ("//", operator.floordiv),
    ast.Mod: ("%", operator.mod),
    ast.Pow: ("**", operator.pow),
    ast.MatMult: ("@", operator.matmul),
    ast.BitAnd: ("&", operator.and_),
    ast.BitOr: ("|", operator.or_),
    ast.BitXor: ("^", operator.xor),
    ast.LShift: ("<<", operator.lshift),
    ast.RShift: (">>", operator.rshift),
    ast.Eq: ("==", operator.eq),
    ast.NotEq: ("!=", operator.ne),
    ast.Lt: ("<", operator.lt),
    ast.LtE: ("<=", operator.le),
    ast.Gt: (">", operator.gt),
    ast.GtE: (">=", operator.ge),
    ast.In: ("in", lambda item, among: item in among),
    ast.NotIn: ("not in", lambda item, among: item not in among),
    ast.USub: ("-", operator.neg),
    ast.UAdd: ("+", operator.pos),
    ast.Invert: ("~", operator.invert),
    ast.Not: ("not ", operator.not_),
}
_LARGEST_EXPONENT, _LONGEST_REPEAT = 64, 256


def follow_operator(resolver: "Resolver", node: ast.AST, scope: Scope, hint: Known) -> Term:
    match node:
        case ast.Constant():
            return resolver.constant(Symbol("...", "") if node.value is ... else node.value)
        case ast.Tuple() | ast.List():
            return _sequence(resolver, node, scope, hint)
        case ast.Dict() if all(isinstance(key, ast.Constant) for key in node.keys):
            keys = [key.value for key in node.keys if isinstance(key, ast.Constant)]
            return _table(resolver, dict(zip(keys, node.values, strict=True)), scope, hint)
        case ast.Slice():
            return _slice(resolver, node, scope, hint)
        case ast.UnaryOp():
            operand = resolver.follow(node.operand, scope)
            symbol, function = OPERATORS[type(node.op)]
            return composed(computed(function, operand.value), f"({symbol}", operand, ")")
        case ast.Compare(ops=[ast.Is() | ast.IsNot() as test], comparators=[ast.Constant(value=None)]):
            subject = resolver.follow(node.left, scope)
            if not is_known(subject.value) and subject.pieces is None:
                return Term()
            return resolver.constant((subject.value is None) == isinstance(test, ast.Is))
        case (
            ast.BinOp(left=left, op=kind, right=right)
            | ast.Compare(left=left, ops=[kind], comparators=[right])
            | ast.AugAssign(target=left, op=kind, value=right)
        ) if type(kind) in OPERATORS:
            symbol, function = OPERATORS[type(kind)]
            one, other = resolver.follow(left, scope), resolver.follow(right, scope)
            value = computed(function, one.value, other.value)
            if isinstance(node, ast.AugAssign):
                return composed(
                    value, f"operator.i{function.__name__.rstrip('_')}(own(", one, "), ", other, ")"
                )
            return composed(value, "((", one, f") {symbol} (", other, "))")
        case ast.BoolOp():
            return _first_deciding(resolver, node, scope, hint)
        case ast.IfExp():
            return _chosen_branch(resolver, node, scope, hint)
    return Term()


def is_plain(value: Known) -> bool:
    if isinstance(value, tuple | list):
        return all(map(is_plain, value))
    return value is None or isinstance(value, int | float | str)


def computed(function: Callable[..., Any], *values: Known) -> Known:
    if not all(map(is_plain, values)):
        return UNKNOWN
    largest = max((abs(it) for it in values[1:] if isinstance(it, int | float)), default=0)
    if function in (operator.pow, operator.lshift) and largest > _LARGEST_EXPONENT:
        return UNKNOWN
    repeats = function is operator.mul and not all(isinstance(it, int | float) for it in values)
    if repeats and any(isinstance(it, int) and it > _LONGEST_REPEAT for it in values):
        return UNKNOWN
    try:
        return function(*values)
    except (ArithmeticError, LookupError, TypeError, ValueError):
        return UNKNOWN


def truth_of(resolver: "Resolver", test: ast.AST, scope: Scope) -> bool | None:
    value = resolver.follow(test, scope).value
    return bool(value) if is_plain(value) else None


def _sequence(resolver: "Resolver", node: ast.Tuple | ast.List, scope: Scope, hint: Known) -> Term:
    starred = any(isinstance(item, ast.Starred) for item in node.elts)
    fits = isinstance(hint, tuple | list) and len(hint) == len(node.elts) and not starred
    values: list[Known] = []
    items: list[list[str | Term]] = []
    elements = {}
    for at, item in enumerate(node.elts):
        if isinstance(item, ast.Starred):
            term = resolver.follow(item.value, scope)
            if not isinstance(term.value, tuple | list):
                values = [UNKNOWN] * (len(node.elts) + 1)
            values += term.value if isinstance(term.value, tuple | list) else []
            items.append(["*", term])
        else:
            term = resolver.resolve(item, scope, hint[at]) if fits else resolver.follow(item, scope)
            if term.pieces is None and scope.assigned is not None and isinstance(node, ast.List):
                return Term()
            elements[at] = term
            values.append(term.value)
            items.append([term if term.pieces else "unknown"])
    opening, closing = "[]" if isinstance(node, ast.List) else "()"
    whole = composed(
        values if isinstance(node, ast.List) else tuple(values), opening, *joined(items), closing
    )
    if starred:
        return whole if all(map(is_known, values)) else Term(UNKNOWN, whole.pieces)
    return Term(whole.value, whole.pieces, elements=elements)


def _table(resolver: "Resolver", entries: dict[Any, ast.expr], scope: Scope, hint: Known) -> Term:
    hints = hint if isinstance(hint, dict) else {}
    elements = {key: resolver.follow(it, scope, hints.get(key, UNKNOWN)) for key, it in entries.items()}
    items: list[list[str | Term]] = [[f"{key!r}: ", it] for key, it in elements.items() if it.pieces]
    value = {key: term.value for key, term in elements.items()}
    return Term(
        hint if hints.keys() == value.keys() else value, ("{", *joined(items), "}"), elements=elements
    )


def _slice(resolver: "Resolver", node: ast.Slice, scope: Scope, hint: Known) -> Term:
    hints = (hint.start, hint.stop, hint.step) if isinstance(hint, slice) else (UNKNOWN,) * 3
    bounds = [
        resolver.constant(None) if bound is None else resolver.resolve(bound, scope, wanted)
        for bound, wanted in zip((node.lower, node.upper, node.step), hints, strict=True)
    ]
    return composed(slice(*(it.value for it in bounds)), "slice(", *joined([it] for it in bounds), ")")


def _first_deciding(resolver: "Resolver", node: ast.BoolOp, scope: Scope, hint: Known) -> Term:
    terms = [resolver.follow(it, scope) for it in node.values]
    stops_at = isinstance(node.op, ast.Or)
    value = terms[-1].value
    for term in terms[:-1]:
        if not is_plain(term.value) or bool(term.value) == stops_at:
            value = term.value if is_plain(term.value) else UNKNOWN
            break
    word = " or " if stops_at else " and "
    pieces = [piece for term in terms for piece in (word, "(", term, ")")]
    return composed(value, "(", *pieces[1:], ")")


def _chosen_branch(resolver: "Resolver", node: ast.IfExp, scope: Scope, hint: Known) -> Term:
    truth = truth_of(resolver, node.test, scope)
    if truth is None:
        terms = (resolver.follow(branch, scope, hint) for branch in (node.body, node.orelse))
        return next((term for term in terms if same(term.value, hint)), Term())
    test = resolver.follow(node.test, scope)
    taken = resolver.follow(node.body if truth else node.orelse, scope, hint)
    other = resolver.follow(node.orelse if truth else node.body, scope)
    if not (is_plain(taken.value) and test.pieces and other.pieces):
        return taken
    body, orelse = (taken, other) if truth else (other, taken)
    return composed(taken.value, "(", body, " if ", test, " else ", orelse, ")")
