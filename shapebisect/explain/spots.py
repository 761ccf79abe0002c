"""A spot in the user's source, and the small edits that diagnoses make there."""

import ast
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Generic, TypeVar

from shapebisect.facts.source import SourceIndex, last_name, span_of
from shapebisect.model.edit import Edit
from shapebisect.model.failure import Place

N = TypeVar("N", bound=ast.AST, covariant=True)
M = TypeVar("M", bound=ast.AST)
_ATOMS = (ast.Name, ast.Attribute, ast.Call, ast.Subscript, ast.List, ast.Dict, ast.ListComp, ast.DictComp)


@dataclass(frozen=True)
class Spot(Generic[N]):
    index: SourceIndex
    node: N

    def part(self, node: M) -> "Spot[M]":
        return Spot(self.index, node)

    @property
    def place(self) -> Place:
        return self.index.place_of(self.node)

    @property
    def text(self) -> str:
        return self.index.text_of(self.node)

    @property
    def atom(self) -> str:
        """Its text, in parentheses unless a method can be called on it as it is."""
        return self.text if isinstance(self.node, _ATOMS) else f"({self.text})"

    @property
    def callee(self) -> str:
        return last_name(self.node)

    @property
    def receiver(self) -> "Spot[ast.expr] | None":
        """`x` for `x.view(2)`."""
        function = getattr(self.node, "func", None)
        return self.part(function.value) if isinstance(function, ast.Attribute) else None

    @property
    def statement(self) -> "Spot[ast.stmt]":
        return self.part(self.node) if isinstance(self.node, ast.stmt) else next(self.around(ast.stmt))

    @property
    def scope(self) -> "Spot[ast.AST]":
        """The function or module that it is in."""
        return self.part(self.index.function_of(self.node))

    def around(self, kind: type[M]) -> Iterator["Spot[M]"]:
        """The nodes of a kind that hold this one, innermost first."""
        return (self.part(node) for node in self.index.ancestors(self.node) if isinstance(node, kind))

    def find(self, kind: type[M]) -> list["Spot[M]"]:
        """The nodes of a kind within this one, in the order in which they are written."""
        found = [node for node in ast.walk(self.node) if isinstance(node, kind)]
        return [self.part(node) for node in sorted(found, key=lambda node: span_of(node).start)]

    def keyword(self, name: str) -> "Spot[ast.expr] | None":
        keywords: Iterable[ast.keyword] = getattr(self.node, "keywords", ())
        return next((self.part(it.value) for it in keywords if it.arg == name), None)

    def become(self, text: str, meaning: str) -> Edit:
        return self.index.edit(self.index.key_of(self.node), [(self.node, text)], meaning)

    def with_keyword(self, name: str, value: str, meaning: str) -> Edit:
        """For a call."""
        if given := self.keyword(name):
            return given.become(value, meaning)
        arguments = [*getattr(self.node, "args", ()), *getattr(self.node, "keywords", ())]
        head = self.text[:-1].rstrip()
        if arguments and (head.endswith(",") or "#" in head.rpartition("\n")[2]):
            last = self.part(max(arguments, key=span_of))
            return last.become(f"{last.text}, {name}={value}", meaning)
        comma = ", " if arguments else ""
        return self.become(f"{head}{comma}{name}={value}{self.text[len(head) :]}", meaning)

    def become_lines(self, statements: Iterable[str], meaning: str) -> Edit:
        """For a statement: several in its place, each on a line of its own."""
        line = self.become("", "").before
        return self.become(("\n" + line[: len(line) - len(line.lstrip())]).join(statements), meaning)


class Code:
    """All of the user's source that the capture holds."""

    def __init__(self, sources: Mapping[str, str]) -> None:
        self.index = SourceIndex(sources)

    def find(self, kind: type[M], mentioning: str = "") -> list[Spot[M]]:
        """Every node of a kind, in the files that hold some text."""
        return [it for tree in self.index.trees_with(mentioning) for it in Spot(self.index, tree).find(kind)]

    def calls(self, *names: str) -> list[Spot[ast.Call]]:
        return [call for name in names for call in self.find(ast.Call, name) if call.callee == name]

    def assignments_to(self, name: str) -> list[Spot[ast.Assign]]:
        return [it for it in self.find(ast.Assign, name) if it.part(it.node.targets[0]).text == name]

    def expression(self, place: Place | None) -> Spot[ast.expr] | None:
        """The expression that was running there."""
        node = self.index.node_at(place) if place else None
        return Spot(self.index, node) if isinstance(node, ast.expr) else None

    def call(self, place: Place | None) -> Spot[ast.Call] | None:
        spot = self.expression(place)
        return spot.part(spot.node) if spot and isinstance(spot.node, ast.Call) else None

    def statement(self, place: Place | None) -> Spot[ast.stmt] | None:
        """The statement that was running there, or else the innermost on that line."""
        if place is None:
            return None
        if place.span is not None and (node := self.index.node_at(place)):
            return Spot(self.index, node).statement
        statements = Spot(self.index, self.index.tree(place.source_key)).find(ast.stmt)
        there = [it for it in statements if it.node.lineno <= place.line <= span_of(it.node).end_line]
        return there[-1] if there else None
