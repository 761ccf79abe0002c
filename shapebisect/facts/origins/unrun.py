"""Goes through code that never ran as if it did: what follows the failure, and a call that an edit adds.

Many edits get past the failing op and break the next line. None of the user's code is run here: its tensor
expressions become statements of the replay, and what cannot be known is passed over.
"""

import ast
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from shapebisect.facts.origins.attributes import children_of, element_of
from shapebisect.facts.origins.bindings import default_of, parameters_of, positional_names, targets_of
from shapebisect.facts.origins.operators import computed, truth_of
from shapebisect.facts.origins.scopes import Scope
from shapebisect.facts.origins.terms import UNKNOWN, Defined, Known, Term, composed, is_known, joined, same
from shapebisect.facts.source import last_name, own_nodes
from shapebisect.model.variables import ObjectRef

if TYPE_CHECKING:
    from shapebisect.facts.origins.resolver import Resolver

MOST_STATEMENTS, LONGEST_LOOP, DEEPEST_CALL = 2000, 32, 12
_CHANGES_A_CONTAINER = ("append", "extend", "insert", "pop", "update", "reverse")
_ONLY_FORWARDS = ("DataParallel", "DistributedDataParallel", "OptimizedModule")


class _Returned(Exception):
    def __init__(self, term: Term) -> None:
        self.term = term


def call_of(resolver: "Resolver", callee: Term, node: ast.Call, scope: Scope) -> Term | None:
    """None if what is called is neither a function nor a module of the user's, nor a `Sequential`."""
    if not isinstance(callee.value, Defined | ObjectRef) or resolver.is_layer(callee.value):
        return None
    if any(isinstance(given, ast.Starred) for given in node.args):
        return Term()
    args = [resolver.define(resolver.follow(given, scope)) for given in node.args]
    if args and args[0].pieces is None and not is_known(args[0].value):
        return Term()
    kwargs = {it.arg: resolver.follow(it.value, scope) for it in node.keywords if it.arg}
    return _called(resolver, callee.value, args, kwargs, Scope(scope.function, scope.time, scope, node))


def _called(
    resolver: "Resolver", callee: Known, args: list[Term], kwargs: dict[str, Term], site: Scope
) -> Term:
    module = resolver.object(callee)
    if resolver.is_layer(callee):
        return resolver.define(composed(UNKNOWN, resolver.constant(callee), "(", *args[:1], ")"))
    if module is not None and args and module.kind in ("Sequential", "Identity"):
        return _through(resolver, children_of(module), args[0], site)
    if module is not None and module.is_users:
        callee = Defined(resolver.bindings.method(module.kind, "forward") or site.function, callee)
    function = callee.node if isinstance(callee, Defined) else None
    if (
        not isinstance(function, ast.FunctionDef)
        or function is site.function
        or len(site.sites) > DEEPEST_CALL
    ):
        return Term()
    scope = Scope(function, site.time, site.caller, site.call, assigned={})
    given = {
        "self": Term(callee.owner),
        **dict(zip(positional_names(function), args, strict=False)),
        **kwargs,
    }
    for name in parameters_of(function):
        default = default_of(function, name)
        given.setdefault(name, resolver.follow(default, scope) if default else Term())
    scope.assigned = given
    try:
        _run(resolver, function.body, scope)
    except _Returned as returned:
        return returned.term
    return resolver.standing_for(function, scope, resolver.constant(None))


def _through(resolver: "Resolver", modules: Sequence[ObjectRef], term: Term, site: Scope) -> Term:
    for module in modules:
        term = _called(resolver, module, [term], {}, site)
    return term


def _run(resolver: "Resolver", statements: Sequence[ast.stmt], scope: Scope) -> None:
    for statement in statements:
        if len(resolver.unrun) > MOST_STATEMENTS:
            raise _Returned(Term())
        match statement:
            case ast.Assign():
                _assign(resolver, statement.targets, resolver.follow(statement.value, scope), scope)
            case ast.AnnAssign(value=ast.expr() as value):
                _assign(resolver, [statement.target], resolver.follow(value, scope), scope)
            case ast.AugAssign():
                _assign(resolver, [statement.target], resolver.follow(statement, scope), scope)
            case ast.Return():
                value_term = (
                    resolver.follow(statement.value, scope) if statement.value else resolver.constant(None)
                )
                raise _Returned(_kept(resolver, value_term))
            case ast.If() if (truth := truth_of(resolver, statement.test, scope)) is not None:
                _run(resolver, statement.body if truth else statement.orelse, scope)
            case ast.Assert():
                resolver.define(composed(UNKNOWN, "holds(", resolver.follow(statement.test, scope), ")"))
            case ast.Expr(value=ast.Call() as call):
                for part in _computed_in(call):
                    resolver.define(resolver.follow(part, scope))
                _pass_over(statement, scope)
            case ast.With():
                _run(resolver, statement.body, scope)
            case ast.For() if (items := _items(resolver, statement.iter, scope)) is not None:
                _loop(resolver, statement, items, scope)
            case _:
                _pass_over(statement, scope)


def _computed_in(call: ast.Call) -> list[ast.expr]:
    """A replay neither prints nor runs a backward, but does compute what they are given."""
    if last_name(call) == "backward" and isinstance(call.func, ast.Attribute):
        return [call.func.value]
    return [call, *call.args] if last_name(call) == "print" else [call]


def _kept(resolver: "Resolver", term: Term) -> Term:
    """A literal stays one, so that its items can still be told apart."""
    defined = resolver.define(term)
    return defined if term.literal is None else term


def _assign(resolver: "Resolver", targets: Sequence[ast.AST], term: Term, scope: Scope) -> None:
    assert scope.assigned is not None
    term = term if isinstance(term.value, ObjectRef) else _kept(resolver, term)
    for target, path in (pair for whole in targets for pair in targets_of(whole)):
        part = term
        for key in path:
            part = element_of(resolver, part, resolver.constant(key))
        if isinstance(target, ast.Name):
            scope.assigned[target.id] = resolver.standing_for(target, scope, part)


def _pass_over(statement: ast.AST, scope: Scope) -> None:
    """All that it may have changed is unknown from here on."""
    assert scope.assigned is not None
    for node in (statement, *own_nodes(statement)):
        if isinstance(node, ast.Return | ast.Continue | ast.Break):
            raise _Returned(Term())
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            scope.assigned[node.id] = Term()
        elif isinstance(node, ast.Attribute) and isinstance(node.value, ast.Name):
            changes_it = node.attr in _CHANGES_A_CONTAINER or node.attr.endswith("_")
            if changes_it:
                scope.assigned[node.value.id] = Term()


def _loop(resolver: "Resolver", loop: ast.For, items: Sequence[Known], scope: Scope) -> None:
    assert scope.assigned is not None
    for item in items:
        # Terms are remembered by scope, so each turn needs its own.
        turn = Scope(
            scope.function, scope.time, scope.caller, scope.call, assigned=scope.assigned, past=scope.past
        )
        for target, path in targets_of(loop.target):
            part = Term(item)
            for key in path:
                part = element_of(resolver, part, resolver.constant(key))
            scope.assigned[last_name(target)] = resolver.constant(part.value)
        _run(resolver, loop.body, turn)


def comprehension(resolver: "Resolver", node: ast.ListComp, scope: Scope) -> Term:
    loop, assigned = node.generators[0], scope.assigned or {}
    rows = _item_terms(resolver, loop.iter, scope)
    if rows is None or len(node.generators) > 1 or loop.ifs:
        return Term()
    elements = {}
    for at, row in enumerate(rows):
        turn = Scope(
            scope.function, scope.time, scope.caller, scope.call, assigned=dict(assigned), past=scope.past
        )
        _assign(resolver, [loop.target], row, turn)
        elements[at] = resolver.define(resolver.follow(node.elt, turn))
    whole = composed(
        [it.value for it in elements.values()], "[", *joined([it] for it in elements.values()), "]"
    )
    return Term(whole.value, whole.pieces, elements=elements) if whole.pieces else Term()


def _item_terms(resolver: "Resolver", source: ast.AST, scope: Scope) -> list[Term] | None:
    whole = resolver.follow(source, scope)
    if whole.pieces and isinstance(whole.value, tuple | list) and len(whole.value) <= LONGEST_LOOP:
        return [element_of(resolver, whole, resolver.constant(at)) for at in range(len(whole.value))]
    items = _items(resolver, source, scope)
    return None if items is None else [resolver.constant(item) for item in items]


def _items(resolver: "Resolver", source: ast.AST, scope: Scope) -> list[Known] | None:
    """What a loop goes through, if that is few modules or numbers."""
    if isinstance(source, ast.Call) and last_name(source) in ("enumerate", "zip"):
        columns = [_items(resolver, given, scope) for given in source.args]
        whole = [column for column in columns if column is not None]
        if not whole or len(whole) != len(columns):
            return None
        return list(enumerate(whole[0]) if last_name(source) == "enumerate" else zip(*whole, strict=False))
    if isinstance(source, ast.Call) and last_name(source) == "range":
        value = computed(range, *(resolver.follow(given, scope).value for given in source.args))
    else:
        value = resolver.follow(source, scope).value
    module = resolver.object(value)
    if module is not None:
        return list(children_of(module)) if module.kind in ("ModuleList", "Sequential") else None
    return list(value) if isinstance(value, tuple | list | range) and len(value) <= LONGEST_LOOP else None


def go_on(resolver: "Resolver", node: ast.AST, scope: Scope, result: Term, inner: Known = UNKNOWN) -> None:
    """From the failing expression, as if it had given `result`, to the end of the step.

    `inner` is the module that gave it, if the expression may call a `Sequential` that holds that module.
    """
    has_own_cell = not is_known(inner)
    while getattr(scope.function, "name", "") != "__init__":
        later = Scope(scope.function, scope.time, scope.caller, scope.call, assigned={}, past=scope)
        if is_known(inner):
            result = _rest_of_containers(resolver, node, later, result, inner)
        if result.pieces is None:
            return
        for given in getattr(node, "args", ()):  # as they were, for an edit that calls something else
            resolver.pin(given, later, resolver.follow(given, scope))
        resolver.pin(node, later, result if has_own_cell else resolver.standing_for(node, later, result))
        try:
            _finish(resolver, resolver.index.statement_of(node), later)
            return
        except _Returned as returned:
            result = returned.term
        if scope.caller is None or scope.call is None:
            return
        if scope.module_call is None and last_name(scope.call) != getattr(scope.function, "name", None):
            return  # a library called it
        inner = scope.module_call.module if scope.module_call else UNKNOWN
        node, scope, has_own_cell = scope.call, scope.caller, False


def _rest_of_containers(
    resolver: "Resolver", node: ast.AST, scope: Scope, result: Term, inner: Known
) -> Term:
    site = Scope(scope.function, scope.time, scope, node)
    for call in reversed(resolver.timeline.running_calls((node, *scope.sites), scope.time)):
        module = resolver.object(call.module)
        children = children_of(module) if module else []
        if module is not None and module.kind == "Sequential" and inner in children:
            result = _through(resolver, children[children.index(inner) + 1 :], result, site)
        elif call.module != inner and (module is None or module.kind not in _ONLY_FORWARDS):
            return Term()
        inner = call.module
    return result


def _finish(resolver: "Resolver", statement: ast.AST, scope: Scope) -> None:
    """Run this statement, and all that follows it in its function."""
    if not isinstance(
        statement, ast.Assign | ast.AnnAssign | ast.AugAssign | ast.Return | ast.Expr | ast.Assert
    ):
        raise _Returned(Term())
    _run(resolver, [statement], scope)
    for outer in resolver.index.ancestors(statement):
        blocks = (getattr(outer, field, []) for field in ("body", "orelse"))
        block: list[Any] = next(
            (it for it in blocks if isinstance(it, list) and statement in it), [statement]
        )
        _run(resolver, block[block.index(statement) + 1 :], scope)
        if outer is scope.function:
            return
        if isinstance(outer, ast.For | ast.While):
            _loop(resolver, *_turns_left(resolver, outer, scope), scope)
        statement = outer


def _turns_left(resolver: "Resolver", loop: ast.For | ast.While, scope: Scope) -> tuple[ast.For, list[Known]]:
    """Only a loop over modules is gone on with: any other is likely the one that trains."""
    if isinstance(loop, ast.For) and scope.past is not None:
        items = _items(resolver, loop.iter, scope) or []
        now = [scope.past.variables.get(last_name(target)) for target, _ in targets_of(loop.target)]
        modules = [it for it in now if isinstance(it, ObjectRef)]
        for at, item in enumerate(items):
            if modules and any(same(it, modules[0]) for it in _flat(item)):
                return loop, items[at + 1 :]
    raise _Returned(Term())


def _flat(item: Known) -> list[Known]:
    return [inner for it in item for inner in _flat(it)] if isinstance(item, tuple | list) else [item]
