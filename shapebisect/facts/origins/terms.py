"""An expression whose names have been replaced by what they stood for."""

import ast
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias

from shapebisect.facts.origins.scopes import Scope
from shapebisect.model.argument import Arg, Opaque, Seq

Known: TypeAlias = Any
"""A number, word or None; a tuple, list, dict or slice; a `Ref`, `ObjectRef`, `Sized`, `Symbol` or
`Defined`; or an `Opaque`, for what is not known."""
UNKNOWN = Opaque("unknown")


@dataclass(frozen=True)
class Defined:
    """A function, class or module of the user's. A method has the object that it is bound to."""

    node: ast.AST
    owner: Known = None


@dataclass(frozen=True, eq=False)
class Term:
    value: Known = UNKNOWN
    """What it was in the recorded run."""
    pieces: "tuple[str | Term, ...] | None" = None
    """Its text. None if no replay can compute it."""
    node: ast.AST | None = None
    scope: Scope | None = None
    name: str = ""
    """The statement of the replay whose result it reads."""
    leads: "tuple[Term, ...]" = ()
    """Where it came from, by a way that cannot be replayed."""
    elements: "dict[Any, Term] | None" = None
    """For a literal tuple, list or dict: its items, by index or key."""

    @cached_property
    def parts(self) -> "tuple[Term, ...]":
        return tuple(piece for piece in self.pieces or () if isinstance(piece, Term))

    @cached_property
    def nodes(self) -> frozenset[ast.AST]:
        """All the user's expressions that its text stands for."""
        own = [] if self.node is None else [self.node]
        return frozenset(own).union(*(part.nodes for part in self.parts))

    @cached_property
    def uses(self) -> frozenset[str]:
        own = [self.name] if self.name else []
        return frozenset(own).union(*(part.uses for part in self.parts))

    @cached_property
    def text(self) -> str:
        return "".join(piece if isinstance(piece, str) else piece.text for piece in self.pieces or ())

    def walk(self, with_leads: bool = False) -> "Iterator[Term]":
        """Itself and all inside it, each once, the nearest first."""
        found = {self: None}
        todo = [self]
        for term in todo:
            yield term
            inner = (*term.parts, *term.leads) if with_leads else term.parts
            todo += [part for part in inner if part not in found]
            found.update(dict.fromkeys(inner))

    @property
    def literal(self) -> "Term | None":
        """The literal tuple, list or dict that it only hands on."""
        term = self
        while term.elements is None and term.pieces is not None and term.pieces == term.parts[:1]:
            term = term.parts[0]
        return None if term.elements is None else term


def composed(value: Known, *pieces: str | Term) -> Term:
    parts = tuple(piece for piece in pieces if isinstance(piece, Term))
    if any(part.pieces is None for part in parts):
        return Term(value, leads=parts)
    return Term(value, pieces)


def joined(items: Iterable[Sequence[str | Term]]) -> list[str | Term]:
    """The pieces of all the items, with a comma after each."""
    return [piece for item in items for piece in (*item, ", ")]


def is_known(value: Known) -> bool:
    return not isinstance(value, Opaque)


def is_integer(value: Known) -> bool:
    return type(value) is int


def same(one: Known, other: Known) -> bool:
    """Whether two values are equal as far as both are known. A list and a tuple count as one kind."""
    if isinstance(one, tuple | list) and isinstance(other, tuple | list):
        pairs = list(zip(one, other, strict=False))
        return len(one) == len(other) and all(same(a, b) for a, b in pairs if is_known(a) and is_known(b))
    return is_known(one) and bool(one == other)


def known(arg: Arg) -> Known:
    """An op's recorded argument, in Python's own containers."""
    if not isinstance(arg, Seq):
        return arg
    items = [known(item) for item in arg.items]
    if arg.kind == "dict":
        return {key: value for key, value in items if isinstance(key, str | int)}
    if arg.kind == "slice":
        return slice(*items)
    return items if arg.kind == "list" else tuple(items)
