"""The user's sources as syntax trees: the expression at a place, and edits that keep all other text."""

import ast
import re
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from shapebisect.model.edit import Edit
from shapebisect.model.failure import Place

Function = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda
_RUNS_AN_OP = (ast.expr, ast.AugAssign, ast.Assert, ast.For, ast.Raise)


class Span(NamedTuple):
    """As `ast` counts: lines from 1, and columns in bytes of UTF-8."""

    line: int
    column: int
    end_line: int
    end_column: int

    @property
    def start(self) -> "Span":
        return Span(self.line, self.column, self.line, self.column)

    @property
    def end(self) -> "Span":
        return Span(self.end_line, self.end_column, self.end_line, self.end_column)

    def to(self, last: "Span") -> "Span":
        return Span(self.line, self.column, last.end_line, last.end_column)


Splice = tuple[ast.AST | Span, str]
"""What to replace, and its new text."""


def span_of(node: Any) -> Span:
    if isinstance(node, Span):
        return node
    return Span(node.lineno, node.col_offset, node.end_lineno, node.end_col_offset)


def is_misspelled_constructor(name: str) -> bool:
    return name != "__init__" and name.startswith("_") and name.strip("_").lower() in ("init", "int", "innit")


def last_name(node: ast.AST) -> str:
    """`view` for `x.view`, `x.view(2)` and `view`."""
    if isinstance(node, ast.Call):
        return last_name(node.func)
    if isinstance(node, ast.Attribute):
        return node.attr
    return node.id if isinstance(node, ast.Name) else ""


def own_nodes(function: ast.AST) -> Iterator[ast.AST]:
    """Those of a function or module, in the order of the text, without the insides of its definitions."""
    for child in ast.iter_child_nodes(function):
        yield child
        if not isinstance(child, Function | ast.ClassDef):
            yield from own_nodes(child)


class SourceIndex:
    def __init__(self, sources: Mapping[str, str]) -> None:
        self.sources = dict(sources)
        self.parent: dict[ast.AST, ast.AST] = {}
        self._trees: dict[str, ast.Module] = {}
        self._keys: dict[ast.AST, str] = {}
        self._lines: dict[str, list[bytes]] = {}
        self._by_last_line: dict[tuple[str, int], list[ast.AST]] = {}

    def tree(self, key: str) -> ast.Module:
        """Empty for a source that is missing, or is not Python."""
        if key not in self._trees:
            tree = self._trees[key] = _parsed(self.sources.get(key, ""))
            for node in ast.walk(tree):
                self._keys[node] = key
                self.parent.update((child, node) for child in ast.iter_child_nodes(node))
                if isinstance(node, _RUNS_AN_OP):
                    self._by_last_line.setdefault((key, span_of(node).end_line), []).append(node)
        return self._trees[key]

    def trees_with(self, word: str) -> list[ast.Module]:
        return [self.tree(key) for key, text in self.sources.items() if word in text]

    def add_setting(self, key: str, text: str, node: ast.AST) -> None:
        """Let a node stand for a value in a file that is not Python."""
        self.sources[key], self._keys[node] = text, key
        self._keys[self._trees.setdefault(key, ast.Module([], []))] = key

    def has(self, node: ast.AST) -> bool:
        return node in self._keys

    def key_of(self, node: ast.AST) -> str:
        return self._keys[node]

    def ancestors(self, node: ast.AST) -> Iterator[ast.AST]:
        while node in self.parent:
            node = self.parent[node]
            yield node

    def function_of(self, node: ast.AST) -> ast.AST:
        """The function or module whose variables an expression sees first."""
        return next((it for it in self.ancestors(node) if isinstance(it, Function | ast.Module)), node)

    def statement_of(self, node: ast.AST) -> ast.AST:
        return next((it for it in (node, *self.ancestors(node)) if isinstance(it, ast.stmt)), node)

    def node_at(self, place: Place, name: str = "") -> ast.AST | None:
        """The expression that was running. With no span, the line's call of `name`, or its outermost."""
        key = place.source_key
        self.tree(key)
        if place.span is not None:
            span = Span(*place.span)
            # The instruction of a method call may begin after its expression does.
            around = [
                node
                for node in self._by_last_line.get((key, span.end_line), ())
                if span_of(node).end == span.end and span_of(node).start <= span.start
            ]
            return max(reversed(around), key=lambda node: span_of(node).start, default=None)
        calls = [
            node
            for node in ast.walk(self.tree(key))
            if isinstance(node, ast.Call) and place.line in (node.lineno, node.func.end_lineno)
        ]
        return next((call for call in calls if last_name(call) == name), next(iter(calls), None))

    def returned_at(self, place: Place) -> ast.AST | None:
        """What the `return` on a line gives."""
        returns = (it for it in ast.walk(self.tree(place.source_key)) if isinstance(it, ast.Return))
        return next((it.value for it in returns if it.lineno <= place.line <= span_of(it).end_line), None)

    def text_of(self, node: ast.AST) -> str:
        return self.text_at(self.key_of(node), span_of(node))

    def text_with(self, node: ast.AST, splices: Sequence[Splice]) -> str:
        """A node's text after some replacements inside it."""
        key, at, parts = self.key_of(node), span_of(node).start, []
        for span, text in sorted((span_of(where), text) for where, text in splices):
            parts += [self.text_at(key, at.to(span.start)), text]
            at = span.end
        return "".join([*parts, self.text_at(key, at.to(span_of(node)))])

    def line_of(self, node: ast.AST) -> str:
        """The whole of its first line."""
        return self._encoded(self.key_of(node))[span_of(node).line - 1].decode()

    def setting_name(self, node: ast.AST) -> str:
        """The name before a value on its line: `width` for `width: 8` and for `"--width", default=8`."""
        before = self.line_of(node).encode()[: span_of(node).column].decode()
        return str(
            (
                re.findall(r"--([\w-]+)", before)
                or re.findall(r"([A-Za-z_][\w-]*)\W*(?:int\W*)?$", before)
                or [""]
            )[-1]
        )

    def end_of_line(self, node: ast.AST) -> Span:
        """After its last line, and any comment there."""
        line = span_of(node).end_line
        column = len(self._encoded(self.key_of(node))[line - 1])
        return Span(line, column, line, column)

    def text_at(self, key: str, span: Span) -> str:
        lines = self._encoded(key)
        whole = b"\n".join(lines[span.line - 1 : span.end_line])
        return whole[span.column : len(whole) - len(lines[span.end_line - 1]) + span.end_column].decode()

    def place(self, key: str, line: int) -> Place:
        file, _, cell = key.rpartition("#")
        text = b"".join(self._encoded(key)[line - 1 : line]).decode().strip()
        return Place(file, line, int(cell), text) if file and cell.isdigit() else Place(key, line, None, text)

    def place_of(self, node: ast.AST) -> Place:
        return self.place(self.key_of(node), span_of(node).line)

    def edit(self, key: str, splices: Sequence[Splice], meaning: str = "") -> Edit:
        """The lines that some replacements touch, before and after. They must not overlap."""
        ordered = sorted((span_of(where), text) for where, text in splices)
        first, last = ordered[0][0].line, max(span.end_line for span, _ in ordered)
        lines = self._encoded(key)[first - 1 : last]
        before = after = b"\n".join(lines)
        starts = list(_line_starts(lines))
        for span, text in reversed(ordered):
            start, end = (
                starts[span.line - first] + span.column,
                starts[span.end_line - first] + span.end_column,
            )
            after = after[:start] + text.encode() + after[end:]
        pairs = enumerate(zip(lines, after.split(b"\n"), strict=False))
        unchanged = next((at for at, (old, new) in pairs if old != new), len(lines) - 1)
        return Edit(self.place(key, first + unchanged), first, before.decode(), after.decode(), meaning)

    def _encoded(self, key: str) -> list[bytes]:
        if key not in self._lines:
            self._lines[key] = self.sources.get(key, "").encode(errors="replace").split(b"\n")
        return self._lines[key]


def _parsed(text: str) -> ast.Module:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # the user's own run has shown them
        try:
            return ast.parse(text)
        except (SyntaxError, ValueError, RecursionError):
            return ast.Module([], [])


def _line_starts(lines: Iterable[bytes]) -> Iterator[int]:
    start = 0
    for line in lines:
        yield start
        start += len(line) + 1
