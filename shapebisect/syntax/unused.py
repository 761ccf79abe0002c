"""Removes what nothing reads."""

from collections.abc import Callable, Iterator, Sequence

import libcst as cst

from shapebisect.syntax.scopes import Scopes
from shapebisect.syntax.tree import (
    Change,
    Definition,
    Node,
    assigned,
    block,
    dotted,
    find,
    is_import,
    replace,
    small,
    walk,
)


def without_unused(
    module: cst.Module, spare: Callable[[Node], bool], scopes: Scopes | None = None
) -> cst.Module:
    """Drop imports, definitions and assignments that nothing reads, but for the statements to spare."""
    while changes := dict(_unused(scopes or Scopes(module), spare)):
        module, scopes = replace(module, changes), None
    return module


def _unused(scopes: Scopes, spare: Callable[[Node], bool]) -> Iterator[tuple[Node, Change]]:
    attributes = {
        node.attr.value
        for node in scopes.parent
        if isinstance(node, cst.Attribute) and node not in scopes.stored
    }
    chains = [dotted(node) for node in scopes.parent if isinstance(node, cst.Attribute)]
    gone: set[Node] = set()

    def unread(target: Node, statement: Node) -> bool:
        if isinstance(target, cst.Tuple | cst.List):
            return all(unread(element.value, statement) for element in target.elements)
        if isinstance(target, cst.Attribute):
            return dotted(target.value) == "self" and target.attr.value not in attributes
        variable = scopes.of.get(target)
        if variable is None or isinstance(variable.owner, cst.ClassDef):
            return False
        return all(scopes.within(read, statement) or is_gone(read) for read in variable.reads)

    def is_gone(node: Node) -> bool:
        return not gone.isdisjoint(scopes.ancestors(node))

    def unneeded(alias: cst.ImportAlias) -> bool:
        name = next(part for part in walk(alias) if part in scopes.of)
        path = dotted(alias.name)
        if alias.asname is None and "." in path and len(scopes.of[name].bindings) > 1:
            # The import's own name is one such chain.
            plain = any(
                isinstance(scopes.parent[other], cst.ImportAlias) for other in scopes.of[name].bindings
            )
            if plain and chains.count(path) == 1:
                return True
        return not scopes.of[name].reads

    # Last first, so that a long chain of assignments goes in one round.
    for statement in reversed(scopes.parent):
        if not isinstance(statement, cst.BaseStatement) or spare(statement):
            continue
        action = small(statement)
        if is_import(statement):
            aliases = find(statement, cst.ImportAlias)
            if dotted(getattr(action, "module", None)) != "__future__":
                yield from _some(statement, aliases, [alias for alias in aliases if unneeded(alias)])
        elif isinstance(action, cst.Global | cst.Nonlocal):
            idle = [item for item in action.names if not _assigns(scopes, item.name)]
            yield from _some(statement, action.names, idle)
        elif isinstance(statement, Definition):
            if unread(statement.name, statement):
                gone.add(statement)
                yield statement, None
        elif pair := assigned(statement):
            if unread(pair[0], statement):
                gone.add(statement)
                yield statement, None
        elif _idle(statement, scopes):
            yield statement, None


def _some(statement: Node, parts: Sequence[Node], unused: Sequence[Node]) -> Iterator[tuple[Node, Change]]:
    """Remove these parts of a statement, or the statement if that leaves none."""
    if unused and len(unused) == len(parts):
        yield statement, None
    else:
        yield from ((node, None) for node in unused)


def _assigns(scopes: Scopes, declared: cst.Name) -> bool:
    """Whether the function that declares a name also assigns to it."""
    scope, variable = scopes.scope[declared], scopes.of.get(declared)
    if scope is scopes.module or variable is None:
        return False
    return any(scopes.scope[name] is scope for name in variable.bindings)


def _idle(statement: Node, scopes: Scopes) -> bool:
    action = small(statement)
    if isinstance(action, cst.Expr):
        return isinstance(action.value, cst.Name | cst.BaseNumber | cst.SimpleString)
    if isinstance(statement, cst.If | cst.For | cst.With) and isinstance(
        scopes.parent[statement], cst.IndentedBlock | cst.Module
    ):
        binds = any(
            scopes.of[name].reads for name in walk(statement) if name in scopes.stored and name in scopes.of
        )
        return not block(statement) and not getattr(statement, "orelse", None) and not binds
    return False
