"""Lifts one of the user's definitions out of their project, with all that it needs to stand alone."""

from collections.abc import Mapping
from functools import lru_cache

import libcst as cst

from shapebisect.syntax import tidy
from shapebisect.syntax.link import Linked, cells_of, link
from shapebisect.syntax.scopes import Scopes, Variable
from shapebisect.syntax.tree import (
    Definition,
    Node,
    assigned,
    assignment,
    callee,
    code,
    dotted,
    find,
    is_import,
    replace,
    tag_of,
    text,
    walk,
)
from shapebisect.syntax.unused import without_unused

# Calls whose result depends on the user's files, command line or terminal.
_OUTSIDE_WORLD = (
    "open",
    "input",
    "parse_",
    "load",
    "read",
    "from_pretrained",
    "fromfile",
    "genfromtxt",
    "getcwd",
)


def lift(sources: Mapping[str, str], file: str, line: int, name: str) -> str | None:
    """Source that ends by defining `name` (`hook`, for a lambda), or None if it cannot stand alone."""
    keys = cells_of(sources, file)
    if not all(key in sources for key in keys):
        return None
    linked, scopes = _linked(tuple(sources.items()), tuple(keys))
    target = _locate(linked, scopes, file, line, name)
    needed = None if target is None else _needs(scopes, target)
    if target is None or needed is None:
        return None
    if isinstance(target, cst.Lambda):
        last: Node = assignment("hook", target)
    elif isinstance(scopes.scope[target], cst.ClassDef) and isinstance(target, cst.FunctionDef):
        static = [mark for mark in target.decorators if dotted(mark.decorator) == "staticmethod"]
        if not static and not (target.params.params and not scopes.of[target.params.params[0].name].reads):
            return None
        last = replace(target, {(static or target.params.params)[0]: None})
    else:
        last = target
    order = {node: index for index, node in enumerate(scopes.parent)}
    needed.sort(key=lambda statement: (not is_import(statement), order[statement]))
    # What is used only when the target is called may have come after it; what names the target still must.
    after = [one for one in needed if order[one] > order[target] and _names_at_once(scopes, one, name)]
    statements = [*(one for one in needed if one not in after), last, *after]
    # Lifted out of their function, its variables are globals.
    module = tidy.parse("".join(map(code, statements)))
    if module is None:
        return None
    outermost = [node for node in find(module, cst.Nonlocal) if not _nested(module, node)]
    module = replace(module, {node: cst.Global(node.names) for node in outermost})
    return text(without_unused(module, spare=lambda statement: not is_import(statement)))


@lru_cache(maxsize=4)
def _linked(sources: tuple[tuple[str, str], ...], keys: tuple[str, ...]) -> tuple[Linked, Scopes]:
    linked = link(dict(sources), keys)
    return linked, Scopes(linked.module)


def _locate(linked: Linked, scopes: Scopes, file: str, line: int, name: str) -> Node | None:
    def distance(node: Node) -> tuple[int, int] | None:
        parts = [scopes.statement(node)] if isinstance(node, cst.Lambda) else walk(node)
        origins = [linked.origins[tag] for tag in map(tag_of, parts) if tag]
        if not origins or file not in (origins[0].key, origins[0].place.file):
            return None
        first, last = origins[0].place.line, max(origin.last_line for origin in origins)
        return max(first - line, line - last, 0), abs(first - line)

    if name == "<lambda>":
        found: list[Node] = [*find(linked.module, cst.Lambda)]
    else:
        found = [node for node in scopes.parent if isinstance(node, Definition) and node.name.value == name]
    near = {node: gap for node in found if (gap := distance(node)) and (name != "<lambda>" or not gap[0])}
    return min(near, key=near.__getitem__, default=None)


def _needs(scopes: Scopes, target: Node) -> list[Node] | None:
    """The statements that define what the target uses, and what those use."""
    stars = [scopes.statement(star) for star in find(scopes.module, cst.ImportStar)]
    needed: dict[Node, None] = {}
    meanings: dict[str, Variable] = {}
    queue = [target]
    while queue:
        user = queue.pop()
        for variable in scopes.free(user, walk(user)):
            if isinstance(target, Definition) and target.name in variable.bindings:
                continue
            if meanings.setdefault(variable.name, variable) is not variable:
                return None
            statements = list(stars) or None if variable.undefined else _definers(scopes, variable, target)
            if statements is None:
                return None
            queue += [statement for statement in statements if statement not in needed]
            needed.update(dict.fromkeys(statements))
    future = [one for one in scopes.module.body if code(one).startswith("from __future__ ")]
    return [one for one in [*future, *needed] if not any(outer in needed for outer in scopes.ancestors(one))]


def _definers(scopes: Scopes, variable: Variable, target: Node) -> list[Node] | None:
    """The statements that give a variable its value, if they can run anywhere."""
    own = [scopes.statement(name) for name in variable.bindings if scopes.scope[name] is variable.owner]
    if any(isinstance(scopes.parent[name], cst.Param) for name in variable.bindings):
        return None
    if variable.bindings and not own:
        return None
    if len(own) > 1 and all(isinstance(one, Definition) for one in own):
        own = own[-1:]
    found: list[Node] = []
    for statement in own:
        if len(own) > 1:  # Chosen by an `if` or a `try`, which then comes along.
            for outer in scopes.ancestors(statement):
                if outer is variable.owner or scopes.within(target, outer):
                    break
                statement = outer if isinstance(outer, cst.BaseStatement) else statement
        found.append(statement)
    return found if all(_portable(scopes, statement) for statement in found) else None


def _portable(scopes: Scopes, statement: Node) -> bool:
    if isinstance(statement, Definition) or is_import(statement):
        return True
    if isinstance(statement, cst.If | cst.Try):
        inner = [
            node for node in walk(statement) if isinstance(node, cst.BaseStatement) and node is not statement
        ]
        return all(_portable(scopes, node) for node in inner if scopes.scope[node] is scopes.scope[statement])
    if assigned(statement) is None:
        return False
    reaches_out = any(callee(call).startswith(_OUTSIDE_WORLD) for call in find(statement, cst.Call))
    return not reaches_out and "sys.argv" not in code(statement)


def _names_at_once(scopes: Scopes, statement: Node, name: str) -> bool:
    return any(
        part.value == name and part in scopes.of and scopes.scope[part] is scopes.scope[statement]
        for part in find(statement, cst.Name)
    )


def _nested(module: cst.Module, node: Node) -> bool:
    return sum(node in walk(function) for function in find(module, cst.FunctionDef)) > 1
