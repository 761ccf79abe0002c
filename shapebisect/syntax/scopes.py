"""Which variable each name means.

libcst's ScopeProvider answers the same, but copies the tree and is too slow to ask after every edit.
"""

import builtins
from collections.abc import Iterator
from dataclasses import dataclass, field

import libcst as cst

from shapebisect.syntax.tree import Comprehension, Definition, Node, children, dotted, is_import

_CONSTANTS = {"True", "False", "None"}
_PATTERNS = cst.Tuple | cst.List | cst.Element | cst.StarredElement


@dataclass(eq=False)
class Variable:
    name: str
    owner: Node
    """The module, function, class, lambda or comprehension that it lives in."""
    bindings: list[cst.Name] = field(default_factory=list)
    reads: list[cst.Name] = field(default_factory=list)
    declarations: list[cst.Name] = field(default_factory=list)
    """Where `global` or `nonlocal` names it."""

    @property
    def mentions(self) -> list[cst.Name]:
        return list(dict.fromkeys([*self.bindings, *self.reads, *self.declarations]))

    @property
    def undefined(self) -> bool:
        return not self.bindings and not hasattr(builtins, self.name) and self.name != "__file__"


class Scopes:
    def __init__(self, module: cst.Module) -> None:
        self.module = module
        self.parent: dict[Node, Node] = {}
        self.variables: dict[tuple[Node, str], Variable] = {}
        self.of: dict[Node, Variable] = {}
        self.scope: dict[Node, Node] = {}
        """The scope in which each node is evaluated."""
        self.stored: set[Node] = set()
        """Whatever is assigned to or deleted."""
        self._bound: list[cst.Name] = []
        self._read: list[cst.Name] = []
        self._declared: dict[tuple[Node, str], cst.NameItem] = {}
        self._visit(module, module)
        self._local = {(self.scope[name], name.value) for name in self._bound} - set(self._declared)
        for name in self._bound:
            self._resolve(name).bindings.append(name)
        for name in self._read:
            self._resolve(name).reads.append(name)
        for item in self._declared.values():
            self._resolve(item.name).declarations.append(item.name)

    def __contains__(self, node: Node) -> bool:
        return node in self.parent

    def ancestors(self, node: Node) -> Iterator[Node]:
        while node in self.parent:
            node = self.parent[node]
            yield node

    def within(self, node: Node, outer: Node) -> bool:
        return node is outer or outer in self.ancestors(node)

    def statement(self, node: Node) -> cst.BaseStatement:
        """The innermost statement that holds the node."""
        while not isinstance(node, cst.BaseStatement):
            node = self.parent[node]
        return node

    def names(self) -> set[str]:
        return {name for _, name in self.variables} | set(dir(builtins))

    def is_static(self, node: Node) -> bool:
        """Whether it is a builtin, or an imported name, or a chain of attributes from one."""
        while isinstance(node, cst.Attribute):
            node = node.value
        variable = self.of.get(node)
        return variable is not None and all(is_import(self.statement(name)) for name in variable.bindings)

    def free(self, node: Node, parts: Iterator[Node]) -> list[Variable]:
        """The variables that these parts of a node use, and that live outside of it."""
        used = dict.fromkeys(self.of[part] for part in parts if part in self.of)
        return [variable for variable in used if not self.within(variable.owner, node)]

    def _resolve(self, name: cst.Name) -> Variable:
        scope = start = self.scope[name]
        while scope is not self.module:
            item = self._declared.get((scope, name.value))
            if item is not None and isinstance(self.parent[item], cst.Global):
                scope = self.module
            elif (scope, name.value) in self._local and (
                scope is start or not isinstance(scope, cst.ClassDef)
            ):
                break
            else:
                scope = self.scope[scope]
        if (scope, name.value) not in self.variables:
            self.variables[scope, name.value] = Variable(name.value, scope)
        self.of[name] = self.variables[scope, name.value]
        return self.of[name]

    def _visit(self, node: Node, scope: Node) -> None:
        self.scope[node] = scope
        if isinstance(node, cst.Name):
            self._classify(node)
            return
        for child in children(node):
            self.parent[child] = node
            if _stores(node, child) or (node in self.stored and isinstance(node, _PATTERNS)):
                self.stored.add(child)
            self._visit(child, self._scope_of(child, node, scope))

    def _scope_of(self, child: Node, node: Node, scope: Node) -> Node:
        if isinstance(node, Definition | cst.Lambda):
            return node if child is node.body or isinstance(child, cst.Parameters) else scope
        if isinstance(node, cst.Param) and child is not node.name:
            return self.scope[scope]
        if isinstance(node, cst.CompFor) and child is node.iter and self.parent[node] is scope:
            return self.scope[scope]
        return node if isinstance(node, Comprehension) else scope

    def _classify(self, name: cst.Name) -> None:
        parent = self.parent[name]
        if name in self.stored:
            self._bound.append(name)
            if isinstance(parent, cst.AugAssign):
                self._read.append(name)
        elif isinstance(parent, cst.NameItem):
            self._declared[self.scope[name], name.value] = parent
        elif isinstance(parent, cst.Attribute | cst.Arg) and name is not parent.value:
            return
        elif isinstance(parent, cst.Attribute | cst.ImportAlias | cst.ImportFrom):
            holder = next(outer for outer in self.ancestors(name) if not isinstance(outer, cst.Attribute))
            if not isinstance(holder, cst.ImportAlias | cst.ImportFrom):
                self._read.append(name)
            elif isinstance(holder, cst.ImportAlias) and holder.asname is None:
                self._bound.append(name)
        elif name.value not in _CONSTANTS and not (isinstance(parent, cst.MatchKeywordElement)):
            self._read.append(name)


def _stores(node: Node, child: Node) -> bool:
    if isinstance(node, Definition | cst.Param | cst.AsName | cst.MatchAs | cst.MatchStar):
        return child is node.name
    return child is getattr(node, "target", None)


def imported_as(alias: cst.ImportAlias) -> str:
    return dotted(alias.asname.name) if alias.asname else dotted(alias.name).partition(".")[0]
