"""Follows an attribute to the constructor that set it, and an item to the literal that holds it."""

import ast
from typing import TYPE_CHECKING

from shapebisect.facts.origins.scopes import Scope
from shapebisect.facts.origins.terms import UNKNOWN, Defined, Known, Term, composed, is_known, same
from shapebisect.model.argument import Ref, Symbol
from shapebisect.model.variables import Object, ObjectRef

if TYPE_CHECKING:
    from shapebisect.facts.origins.resolver import Resolver

_FIELDS = {"values": 0, "indices": 1}


def follow_attribute(resolver: "Resolver", node: ast.Attribute, scope: Scope, hint: Known) -> Term:
    from shapebisect.facts.origins.names import global_variable  # each follows into the other

    if node.attr == "shape":
        base = sized_subject(resolver, node, node.value, scope)
        return composed(resolver.shape_of(base.value) or UNKNOWN, base, ".shape")
    base = resolver.follow(node.value, scope)
    value, name = base.value, node.attr
    if isinstance(value, Symbol):
        return resolver.constant(Symbol(f"{value.text}.{name}", value.module))
    if isinstance(value, Defined) and isinstance(value.node, ast.Module):
        return global_variable(resolver, name, resolver.module_scope(value.node), None, hint)
    if isinstance(value, dict) and name in value:
        return element_of(resolver, base, resolver.constant(name))
    if name == "device":
        return resolver.constant("cpu")
    if (owner := resolver.object(value)) is not None:
        return _of_object(resolver, base, owner, name, hint)
    if base.pieces is None:
        return resolver.settings.written(name, hint) or Term(leads=(base,))
    return composed(_fact_of(resolver, value, name), base, f".{name}")


def sized_subject(resolver: "Resolver", read: ast.AST, subject: ast.AST, scope: Scope) -> Term:
    """The term of what `x.shape`, `x.size()` or `len(x)` looks at."""
    seen = resolver.timeline.size_read(read, scope) if scope.assigned is None else None
    return resolver.follow(subject, scope) if seen is None else resolver.resolve(subject, scope, Ref(seen))


def _fact_of(resolver: "Resolver", value: Known, name: str) -> Known:
    if isinstance(value, tuple) and len(value) == len(_FIELDS) and name in _FIELDS:
        return value[_FIELDS[name]]
    shape = resolver.shape_of(value)
    if isinstance(value, Ref) and shape is not None:
        dtype = Symbol(f"torch.{resolver.graph.values[value.id].dtype}")
        return {"ndim": len(shape), "dtype": dtype}.get(name, UNKNOWN)
    return UNKNOWN


def _of_object(resolver: "Resolver", base: Term, owner: Object, name: str, hint: Known) -> Term:
    held = owner.attributes.get(name, UNKNOWN)
    if isinstance(held, ObjectRef):
        return resolver.constant(held)
    if base.pieces is not None:  # a layer, whose sizes and weights follow from its arguments
        return composed(held, base, f".{name}")
    if (
        name not in owner.attributes
        and owner.is_users
        and (method := resolver.bindings.method(owner.kind, name))
    ):
        return Term(UNKNOWN if method.decorator_list and is_known(hint) else Defined(method, base.value))
    # State may have changed since, as a cache does.
    value = hint if is_known(hint) else held
    return (
        _set_by_constructor(resolver, base.value, name, value)
        or resolver.settings.written(name, value)
        or Term(value)
    )


def _set_by_constructor(resolver: "Resolver", module: ObjectRef, name: str, value: Known) -> Term | None:
    from shapebisect.facts.origins.names import bound_term, is_skipped  # each follows into the other

    built = resolver.construction(module)
    scope = built[1] if built else None
    while scope is not None and getattr(scope.function, "name", "") == "__init__":
        if scope.variables.get("self") != module:
            break
        for binding in resolver.bindings.reaching(f"self.{name}", scope.function, None)[0]:
            if binding.kind == "assign" and not is_skipped(resolver, binding.statement, scope):
                term = bound_term(resolver, binding, scope, value)
                if same(term.value, value) or not is_known(value):
                    return term
        scope = scope.caller
    return None


def follow_subscript(resolver: "Resolver", node: ast.Subscript, scope: Scope, hint: Known) -> Term:
    base, index = resolver.follow(node.value, scope), resolver.follow(node.slice, scope)
    statement = resolver.index.parent.get(node)
    if isinstance(statement, ast.Assign) and node in statement.targets:
        return composed(
            UNKNOWN, "assigned(", base, ", ", index, ", ", resolver.follow(statement.value, scope), ")"
        )
    term = element_of(resolver, base, index)
    if isinstance(index.value, str) and term.pieces is None:
        return resolver.settings.written(index.value, term.value if is_known(term.value) else hint) or term
    return term


def element_of(resolver: "Resolver", base: Term, index: Term) -> Term:
    holder, key = base.value, index.value
    if (owner := resolver.object(holder)) is not None:
        return resolver.constant(_child(owner, key))
    value = _picked(holder, key)
    if isinstance(value, ObjectRef):
        return resolver.constant(value)
    if isinstance(holder, dict):
        literal = base.literal
        element = (
            literal.elements.get(key) if literal and literal.elements and isinstance(key, str | int) else None
        )
        return element if element is not None and same(element.value, value) else Term(value, leads=(base,))
    literal = base.literal
    if literal and literal.elements and type(key) is int:
        element = literal.elements.get(key % len(literal.elements))
        if element is not None and element.pieces is None:
            return element
    return composed(value, base, "[", index, "]")


def children_of(owner: Object) -> list[ObjectRef]:
    """The modules of a container, in their order."""
    return [it for it in owner.attributes.values() if isinstance(it, ObjectRef)]


def _child(owner: Object, key: Known) -> Known:
    if isinstance(key, str):
        return owner.attributes.get(key, UNKNOWN)
    return _picked(children_of(owner), key)


def _picked(holder: Known, key: Known) -> Known:
    if not isinstance(holder, tuple | list | dict):
        return UNKNOWN
    try:
        return holder[key]
    except (LookupError, TypeError):
        return UNKNOWN
