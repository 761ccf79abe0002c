"""A program on its way to being a repro, and how large it is."""

import dataclasses
import re
from collections import Counter
from dataclasses import dataclass
from functools import cached_property, lru_cache

import libcst as cst

from shapebisect.model.outcome import Program
from shapebisect.syntax.scopes import Scopes
from shapebisect.syntax.tree import (
    Changes,
    Node,
    assigned,
    callee,
    children,
    code,
    dotted,
    find,
    replace,
    small,
    tag_of,
    text,
    walk,
)

FOR_EFFECT = "for its side effects"

_FACTORIES = {"zeros", "ones", "full", "empty", "rand", "randn", "randint", "arange", "tensor", "array"}
_IMPORTS = {
    "torch": "import torch",
    "np": "import numpy as np",
    "copy": "import copy",
    "Path": "from pathlib import Path",
}
_TAG = re.compile(r"  # ([^#]*)$")
_SEEDS = {"manual_seed", "seed"}

Size = tuple[int, int, int, int, int]
"""Classes, functions, the weight of the code, its literal parts, and the sum of its numbers."""


@dataclass(frozen=True, eq=False)
class Draft:
    module: cst.Module
    files: tuple[tuple[str, bytes], ...] = ()
    stack: tuple[str, ...] = ()
    """The tags of the statements that were running when it failed, outermost first."""

    @cached_property
    def program(self) -> Program:
        return Program(text(self.module), self.files, confined=True)

    @cached_property
    def scopes(self) -> Scopes:
        return Scopes(self.module)

    @cached_property
    def tags(self) -> dict[int, str]:
        """The tag of each line that has one. A decorator counts as part of what it decorates."""
        tags, below = {}, ""
        for number, row in reversed(list(enumerate(self.program.source.split("\n"), 1))):
            found = _TAG.search(row)
            below = found[1] if found else below if row.lstrip().startswith("@") else ""
            if below:
                tags[number] = below
        return tags

    @cached_property
    def statements(self) -> list[cst.BaseStatement]:
        return [node for node in self.scopes.parent if isinstance(node, cst.BaseStatement)]

    @cached_property
    def running(self) -> set[Node]:
        """The statements on the failure's stack, and all that holds them."""
        found = [
            one for one in self.statements if tag_of(one) in self.stack and not _only_names_a_constant(one)
        ]
        return {node for one in found for node in (one, *self.scopes.ancestors(one))}

    @cached_property
    def state(self) -> set[Node]:
        """Each mention of an attribute or a global that a function assigns after it was first set up."""
        scopes = self.scopes
        stores = Counter(node.attr.value for node in scopes.stored if isinstance(node, cst.Attribute))
        found: set[Node] = {
            n for n in scopes.parent if isinstance(n, cst.Attribute) and stores[n.attr.value] > 1
        }
        for variable in scopes.variables.values():
            if variable.declarations and len(variable.bindings) > 1:
                found.update(variable.mentions)
        return found

    def edited(self, changes: Changes) -> "Draft | None":
        try:
            return self.with_module(replace(self.module, changes))
        except (
            cst.CSTValidationError,
            AttributeError,
            TypeError,
        ):  # A node where libcst has no place for one.
            return None

    def with_module(self, module: cst.Module) -> "Draft":
        return dataclasses.replace(self, module=module)

    def with_imports(self, *parts: Node) -> "Draft":
        """Import what the constructors in these new parts need."""
        used = {name.value for part in parts for name in find(part, cst.Name)} & set(_IMPORTS)
        present = {code(one).strip() for one in self.module.body}
        missing = [_IMPORTS[name] for name in sorted(used) if _IMPORTS[name] not in present]
        if not missing:
            return self
        body = list(self.module.body)
        start = sum(row.startswith("from __future__ ") for row in present)
        body[start:start] = map(cst.parse_statement, missing)
        return self.with_module(cst.Module(body))


def is_seeding(statement: Node) -> bool:
    """Whether it is a seed of ours, which keeps a candidate from failing by luck."""
    action = small(statement)
    return isinstance(action, cst.Expr) and callee(action.value) in _SEEDS and not tag_of(statement)


def is_pinned(statement: Node) -> bool:
    """Whether a candidate could fail without it, though a fresh interpreter would not."""
    return is_seeding(statement) or tag_of(statement) == FOR_EFFECT


def _only_names_a_constant(statement: Node) -> bool:
    pair = assigned(statement)
    return pair is not None and isinstance(pair[0], cst.Name) and is_constant(pair[1]) and not callee(pair[1])


@lru_cache(maxsize=1 << 16)
def is_constant(node: Node) -> bool:
    """Whether it is a literal, or a tensor made from literals."""
    if isinstance(node, cst.Name):
        return node.value in ("True", "False", "None")
    if isinstance(node, cst.Attribute):
        return dotted(node.value) in ("torch", "np")
    if isinstance(node, cst.Call):
        factory = callee(node) in _FACTORIES and is_constant(node.func)
        return (factory or dotted(node.func) in ("float", "Path")) and all(
            is_constant(a.value) for a in node.args
        )
    if isinstance(node, cst.UnaryOperation):
        return isinstance(node.expression, cst.BaseNumber)
    if isinstance(node, cst.List | cst.Tuple | cst.Set | cst.Dict | cst.Element | cst.DictElement):
        return all(map(is_constant, children(node)))
    return isinstance(node, cst.BaseNumber | cst.SimpleString)


def weight(node: Node) -> int:
    return size(node)[2]


@lru_cache(maxsize=1 << 17)
def size(node: Node) -> Size:
    """A constant weighs next to nothing, so that it is smaller than whatever it stands in for."""
    if isinstance(node, cst.Import | cst.ImportFrom):
        return 0, 0, 0, 1 + len(children(node)), 0
    if isinstance(node, cst.BaseExpression) and is_constant(node):
        parts = list(walk(node))
        return (
            0,
            0,
            1 + any(isinstance(part, cst.Call) for part in parts),
            len(parts),
            sum(map(_magnitude, parts)),
        )
    inner = [node.value] if isinstance(node, cst.Attribute) else children(node)
    own = (isinstance(node, cst.ClassDef), isinstance(node, cst.FunctionDef), _own_weight(node), 0, 0)
    classes, functions, heft, literals, numbers = map(sum, zip(own, *map(size, inner), strict=True))
    return classes, functions, heft, literals, numbers


def _own_weight(node: Node) -> int:
    if isinstance(node, cst.For | cst.While):
        return 16
    if isinstance(node, cst.AssignTarget) and isinstance(node.target, cst.Tuple | cst.List):
        return 8 * len(node.target.elements)
    if isinstance(node, cst.BaseStatement):
        return 0 if isinstance(small(node), cst.Import | cst.ImportFrom) else 3
    if isinstance(node, cst.Name | cst.Return):
        return 2
    if isinstance(node, cst.Attribute):
        return 1
    if isinstance(node, cst.Arg) and node.star and isinstance(node.value, cst.Tuple | cst.List):
        return 2 * len(node.value.elements)  # more than its elements as arguments of their own
    return 4 if isinstance(node, cst.BaseExpression) else 0


def _magnitude(node: Node) -> int:
    """A float is as large as it is long."""
    if isinstance(node, cst.Integer):
        return node.evaluated_value
    return len(node.value) if isinstance(node, cst.Float) else 0
