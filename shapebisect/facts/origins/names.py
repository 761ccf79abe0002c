"""Follows a variable to its assignment, and a parameter to the caller's argument."""

import ast
import builtins
from collections.abc import Iterator
from typing import TYPE_CHECKING

from shapebisect.facts.origins.attributes import element_of
from shapebisect.facts.origins.bindings import (
    Binding,
    Path,
    argument_for,
    default_of,
    parameters_of,
    positional_names,
)
from shapebisect.facts.origins.operators import truth_of
from shapebisect.facts.origins.scopes import Scope
from shapebisect.facts.origins.terms import UNKNOWN, Defined, Known, Term, is_known, same
from shapebisect.facts.source import Function, last_name, span_of
from shapebisect.model.argument import Ref, Symbol
from shapebisect.model.variables import ObjectRef

if TYPE_CHECKING:
    from shapebisect.facts.origins.resolver import Resolver


def follow_name(resolver: "Resolver", node: ast.Name, scope: Scope, hint: Known) -> Term:
    name, use = node.id, resolver.anchors.get(node, node)
    if scope.assigned is not None and name in scope.assigned:
        return scope.assigned[name]
    if scope.past is not None:
        held = scope.past.variables.get(name, UNKNOWN)
        return _variable(resolver, name, scope.past, use, held)
    return _variable(resolver, name, scope, use, hint)


def _variable(resolver: "Resolver", name: str, scope: Scope, use: ast.AST | None, hint: Known) -> Term:
    if isinstance(scope.function, ast.Module):
        return global_variable(resolver, name, scope, use, hint)
    if not resolver.bindings.is_local(name, scope.function):
        return _variable(resolver, name, _enclosing(resolver, scope), None, hint)
    if scope.assigned is not None:
        return Term()
    return local_variable(resolver, name, scope, use, hint)


def _enclosing(resolver: "Resolver", scope: Scope) -> Scope:
    function = resolver.index.function_of(scope.function)
    outer = scope.caller
    while outer is not None and outer.function is not function:
        outer = outer.caller
    if outer is not None:
        return outer
    return (
        resolver.module_scope(function) if isinstance(function, ast.Module) else Scope(function, scope.time)
    )


def global_variable(resolver: "Resolver", name: str, scope: Scope, use: ast.AST | None, hint: Known) -> Term:
    if resolver.bindings.is_local(name, scope.function):
        return local_variable(resolver, name, scope, use, hint)
    for star in resolver.bindings.table(scope.function).get("*", ()):
        module = _imported_module(resolver, star)
        if module is not None and resolver.bindings.is_local(name, module):
            return local_variable(resolver, name, resolver.module_scope(module), None, hint)
    return Term(Symbol(name, "builtins") if hasattr(builtins, name) else UNKNOWN)


def local_variable(resolver: "Resolver", name: str, scope: Scope, use: ast.AST | None, hint: Known) -> Term:
    """Of the assignments that may have set it, the first that gives the value which it is known to have."""
    if not is_known(hint):
        hint = _held(resolver, name, scope, use)
    if isinstance(hint, ObjectRef):
        return resolver.constant(hint)
    above, below = resolver.bindings.reaching(name, scope.function, use)
    nearest = None
    for term in _candidates(resolver, name, scope, above, below if is_known(hint) else [], hint):
        if not is_known(hint) or same(term.value, hint):
            return _with_discarded(resolver, above, scope, term)
        nearest = nearest or term
    if nearest is None or not is_known(nearest.value):
        return Term(hint, leads=(nearest,) if nearest else ())
    return Term(hint)


def _candidates(
    resolver: "Resolver", name: str, scope: Scope, above: list[Binding], below: list[Binding], hint: Known
) -> Iterator[Term]:
    for binding in above:
        if binding.kind != "discarded" and not is_skipped(resolver, binding.statement, scope):
            yield bound_term(resolver, binding, scope, hint)
    if name in parameters_of(scope.function):
        yield _parameter(resolver, name, scope, hint)
    yield from (bound_term(resolver, binding, scope, hint) for binding in below if binding.kind == "assign")


def _with_discarded(resolver: "Resolver", above: list[Binding], scope: Scope, term: Term) -> Term:
    """A result that was thrown away stands for the variable, so that an edit can assign it."""
    if above and above[0].kind == "discarded" and isinstance(term.value, Ref):
        return resolver.standing_for(above[0].statement, scope, term)
    return term


def _held(resolver: "Resolver", name: str, scope: Scope, use: ast.AST | None) -> Known:
    """The value that was read from the frame, if the variable cannot have changed since this use."""
    value = scope.variables.get(name, UNKNOWN)
    if isinstance(value, Ref) and value.id > scope.time:
        return UNKNOWN
    settings = [it for it in resolver.bindings.table(scope.function).get(name, ()) if it.kind != "discarded"]
    if use is None or len(settings) + (name in parameters_of(scope.function)) <= 1:
        return value
    if scope.read_at is None:
        return UNKNOWN
    read, used = span_of(resolver.index.statement_of(scope.read_at)), span_of(use)
    first, last = sorted((read.line, used.line))
    changed = any(first <= span_of(it.statement).line <= last for it in settings)
    return UNKNOWN if changed and not read.line <= used.line <= read.end_line else value


def is_skipped(resolver: "Resolver", node: ast.AST, scope: Scope) -> bool:
    """Whether it lies in a branch that is known not to have been taken."""
    for outer in resolver.index.ancestors(node):
        if outer is scope.function:
            break
        if isinstance(outer, ast.If) and node is not outer.test:
            truth = truth_of(resolver, outer.test, scope)
            if truth is not None and truth != (node in outer.body):
                return True
        node = outer
    return False


def bound_term(resolver: "Resolver", binding: Binding, scope: Scope, hint: Known) -> Term:
    if binding.kind == "definition":
        return Term(Defined(binding.statement))
    if binding.kind == "import":
        return _imported(resolver, binding, hint)
    if binding.value is None:
        return Term()
    if binding.kind == "loop":
        return _loop_item(resolver, binding, scope, hint)
    term = unpacked(resolver, binding.value, binding.path, scope, hint)
    if not resolver.index.has(binding.target) or binding.value is binding.statement:
        return term
    return resolver.standing_for(binding.target, scope, term, hint)


def unpacked(resolver: "Resolver", value: ast.AST, path: Path, scope: Scope, hint: Known) -> Term:
    while path and isinstance(value, ast.Tuple) and isinstance(path[0], int) and path[0] < len(value.elts):
        value, path = value.elts[path[0]], path[1:]
    term = resolver.follow(value, scope, UNKNOWN if path else hint)
    for key in path:
        term = element_of(resolver, term, resolver.constant(key))
    return term


def _loop_item(resolver: "Resolver", binding: Binding, scope: Scope, hint: Known) -> Term:
    """The one item of a literal that has the value."""
    assert binding.value is not None
    source, path = binding.value, binding.path
    if isinstance(source, ast.Call) and path and isinstance(path[0], int):
        at = path[0]
        if last_name(source) == "enumerate" and at == 1:
            source, path = source.args[0], path[1:]
        elif last_name(source) == "zip" and at < len(source.args):
            source, path = source.args[at], path[1:]
    whole = resolver.follow(source, scope)
    if not isinstance(whole.value, tuple | list) or not is_known(hint):
        return Term(leads=(whole,))
    items = [element_of(resolver, whole, resolver.constant(at)) for at in range(len(whole.value))]
    for key in path:
        items = [element_of(resolver, item, resolver.constant(key)) for item in items]
    found = [item for item in items if same(item.value, hint)]
    return found[0] if len(found) == 1 else Term(leads=(whole,))


def _imported(resolver: "Resolver", binding: Binding, hint: Known) -> Term:
    statement, alias = binding.statement, binding.value
    assert isinstance(alias, ast.alias)
    key = resolver.index.key_of(statement)
    if not isinstance(statement, ast.ImportFrom):
        dotted = alias.name if alias.asname else alias.name.partition(".")[0]
        module = resolver.bindings.module_named(dotted, 0, key)
        return Term(Defined(module)) if module else resolver.constant(Symbol(dotted, ""))
    module = _imported_module(resolver, binding)
    if module is not None and resolver.bindings.is_local(alias.name, module):
        return global_variable(resolver, alias.name, resolver.module_scope(module), None, hint)
    dotted = f"{statement.module or ''}.{alias.name}".lstrip(".")
    module = resolver.bindings.module_named(dotted, statement.level, key)
    return Term(Defined(module)) if module else resolver.constant(Symbol(dotted, ""))


def _imported_module(resolver: "Resolver", binding: Binding) -> ast.Module | None:
    statement = binding.statement
    assert isinstance(statement, ast.ImportFrom)
    return resolver.bindings.module_named(
        statement.module or "", statement.level, resolver.index.key_of(statement)
    )


def _parameter(resolver: "Resolver", name: str, scope: Scope, hint: Known) -> Term:
    function = scope.function
    assert isinstance(function, Function)
    if name == "self":
        return Term(
            scope.module_call.module if scope.module_call else scope.owner or _receiver(resolver, scope)
        )
    given = _recorded_argument(resolver, name, function, scope)
    if is_known(given) and is_known(hint) and not same(given, hint):
        return Term(given)
    hint = given if is_known(given) else hint
    if isinstance(hint, ObjectRef):
        return resolver.constant(hint)
    for term in _sources_of(resolver, name, function, scope, hint):
        if not is_known(hint) or same(term.value, hint):
            return term
    return resolver.settings.written(name, hint) or Term(hint)


def _recorded_argument(resolver: "Resolver", name: str, function: Function, scope: Scope) -> Known:
    call = scope.module_call
    if call is None:
        rebound = resolver.bindings.table(function).get(name)
        return UNKNOWN if rebound else _held(resolver, name, scope, None)
    args = call.args if isinstance(call.args, tuple) else ()
    return {**dict(zip(positional_names(function), args, strict=False)), **call.kwargs}.get(name, UNKNOWN)


def _sources_of(
    resolver: "Resolver", name: str, function: Function, scope: Scope, hint: Known
) -> Iterator[Term]:
    from shapebisect.facts.origins.calls import handed_on  # each follows into the other

    call, caller = scope.call, scope.caller
    if not isinstance(call, ast.Call) or caller is None or not _is_call_of(resolver, call, caller, function):
        return
    if scope.module_call is not None and (before := handed_on(resolver, call, caller, hint, scope.start)):
        yield before
    argument = argument_for(call, function, name)
    is_spread = any(isinstance(it, ast.Starred) for it in call.args) or any(
        not it.arg for it in call.keywords
    )
    if argument is not None:
        yield resolver.follow(argument, caller, hint)
    elif is_spread and (written := resolver.settings.written(name, hint)):
        yield written
    elif (default := default_of(function, name)) and (is_known(hint) or not is_spread):
        yield resolver.follow(default, _enclosing(resolver, scope), hint)


def _is_call_of(resolver: "Resolver", call: ast.Call, caller: Scope, function: Function) -> bool:
    """A library that calls the user's function back gives it arguments of its own."""
    name = getattr(function, "name", "")
    if name in ("__init__", "forward", "__call__"):
        return not isinstance(resolver.follow(call.func, caller).value, Symbol)
    is_in_a_variable = isinstance(call.func, ast.Name) and resolver.bindings.is_local(
        call.func.id, caller.function
    )
    return last_name(call) == name or is_in_a_variable


def _receiver(resolver: "Resolver", scope: Scope) -> Known:
    call, caller = scope.call, scope.caller
    if not (isinstance(call, ast.Call) and isinstance(call.func, ast.Attribute) and caller):
        return UNKNOWN
    subject = ast.Name("self") if last_name(call.func.value) == "super" else call.func.value
    return resolver.follow(
        subject if resolver.index.has(subject) else resolver.written_at(call, subject), caller
    ).value
