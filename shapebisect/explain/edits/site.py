"""An expression of the user's that an edit may change, and such an edit."""

import ast
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cached_property

from shapebisect.explain.conflict.demands import Conflict
from shapebisect.explain.conflict.replay import Fact, TensorFact
from shapebisect.explain.conflict.slice import Cell
from shapebisect.explain.edits.surroundings import Surroundings
from shapebisect.facts.source import SourceIndex, Splice, last_name
from shapebisect.model.argument import Symbol

_MEASURES = ("size", "shape", "len", "dim", "ndim", "numel", "dtype", "device")
_ATOMS = (ast.Name, ast.Attribute, ast.Call, ast.Subscript, ast.List, ast.ListComp, ast.Constant)


@dataclass(frozen=True)
class Change:
    does: str
    """As it follows the word "with": "`.transpose(1, 2)`", "`a` and `b` swapped"."""
    splices: tuple[Splice, ...]
    """The edit to the text."""
    rewrites: tuple[tuple[ast.AST, str], ...]
    """The same for the replay, which knows only expressions: each with the text that it takes instead."""
    adds_a_step: bool = False
    """It brings a call or an operation that the program did not have."""
    is_fitted: bool = False
    """It is a number that was worked out to fit, so that it shows little by getting past the failure."""
    is_bare_number: bool = False
    """It puts a number where the program had a name for one."""
    is_customary: bool = False
    """It is the usual cure for just these shapes."""
    is_borrowed: bool = False
    """It repeats what a line beside it does."""
    fills_a_gap: bool = False
    """It adds a line for one variable under the same line for another."""
    is_repeated: bool = False
    """It changes a number in several places that agree with each other."""
    is_inferred: bool = False
    """It lies in code that no replay runs, so its effect on the tensor is only read from the text."""


@dataclass(frozen=True, eq=False)
class Site:
    node: ast.AST
    cell: Cell
    """Of the times that it ran, the one nearest to the failure."""
    facts: Mapping[ast.AST, Fact]
    """Of the expressions of the slice that did not fail."""
    conflict: Conflict
    around: Surroundings
    is_wide: bool = False
    """Likely edits have failed, so the less likely are wanted too."""

    @property
    def index(self) -> SourceIndex:
        return self.around.resolver.index

    @property
    def parent(self) -> ast.AST | None:
        return self.index.parent.get(self.node)

    @cached_property
    def text(self) -> str:
        return self.index.text_of(self.node)

    @property
    def atom(self) -> str:
        return self.atom_of(self.node)

    def atom_of(self, node: ast.AST) -> str:
        """Its text, in parentheses unless a method can be called on it as it is."""
        text = self.index.text_of(node)
        return text if isinstance(node, _ATOMS) else f"({text})"

    @property
    def is_read(self) -> bool:
        """Whether it is an expression, and not the target of an assignment or a statement."""
        return isinstance(self.node, ast.expr) and not _is_stored(self.node)

    @property
    def tensor(self) -> TensorFact | None:
        """If it gives one that is computed with, and not only measured or written into."""
        parent = self.parent
        is_measured = parent is not None and last_name(parent) in _MEASURES
        return (
            self.tensor_of(self.node) if self.is_read and not is_measured and not _is_stored(parent) else None
        )

    def tensor_of(self, node: ast.AST) -> TensorFact | None:
        fact = self.facts.get(node)
        return fact if isinstance(fact, TensorFact) else None

    @property
    def number(self) -> int | None:
        fact = self.facts.get(self.node)
        return fact if type(fact) is int and self.is_read else None

    @property
    def is_function_call(self) -> bool:
        """Whether it calls a function or class of a library's, and not a method."""
        if not isinstance(self.node, ast.Call):
            return False
        return isinstance(self.around.resolver.follow(self.node.func, self.cell.scope).value, Symbol)

    @property
    def is_librarys_call(self) -> bool:
        function = getattr(self.node, "func", None)
        is_method = isinstance(function, ast.Attribute) and self.tensor_of(function.value) is not None
        return is_method or self.is_function_call

    @property
    def shapes_in_sight(self) -> list[str]:
        """The variables that hold some sizes."""
        values = self.around.names(self.node, self.cell.scope).items()
        lists = ((text, it) for text, it in values if text.isidentifier() and isinstance(it, tuple | list))
        return [text for text, it in lists if it and all(type(size) is int for size in it)]

    def names_for(self, sizes: Collection[int]) -> list[str]:
        """The program's own texts for any of these numbers."""
        numbers = self.around.numbers(self.node, self.cell.scope)
        return [text for text, value in numbers.items() if value in sizes]

    def become(self, text: str, does: str = "", **traits: bool) -> Change:
        does = does or f"`{text}` in place of `{self.text}`"
        return Change(does, ((self.node, self._protected(text)),), ((self.node, text),), **traits)

    def followed_by(self, suffix: str) -> Change:
        return self.become(self.atom + suffix, f"`{suffix}`", adds_a_step=True)

    def spliced(self, does: str, *splices: Splice) -> Change:
        """A change inside it, which leaves the rest of its text as it is."""
        return Change(does, splices, ((self.node, self.index.text_with(self.node, splices)),))

    def key_of(self, change: Change) -> str:
        """The source that it changes."""
        where = change.splices[0][0]
        return self.index.key_of(where if isinstance(where, ast.AST) else self.node)

    def _protected(self, text: str) -> str:
        """In parentheses, if the expression around this one would tear it apart."""
        parent = self.parent
        is_subject = isinstance(parent, ast.Attribute | ast.Subscript) and parent.value is self.node
        if parent is None or not (is_subject or isinstance(parent, ast.BinOp | ast.UnaryOp)):
            return text
        bare, safe = (self.index.text_with(parent, [(self.node, it)]) for it in (text, f"({text})"))
        try:
            is_same = ast.dump(ast.parse(f"({bare})")) == ast.dump(ast.parse(f"({safe})"))
        except SyntaxError:  # such as `3.view`
            is_same = False
        return text if is_same else f"({text})"


def _is_stored(node: ast.AST | None) -> bool:
    return isinstance(getattr(node, "ctx", None), ast.Store)
