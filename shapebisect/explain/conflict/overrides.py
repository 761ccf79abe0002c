"""Turns an edit of the user's text into new texts for the cells of the replay."""

import ast
import re
from collections.abc import Collection, Mapping, Sequence
from functools import cache
from itertools import islice, takewhile

from shapebisect.explain.conflict.replay import Overrides
from shapebisect.explain.conflict.slice import ITSELF, Cell, Slice
from shapebisect.explain.edits.site import Change
from shapebisect.facts.origins.terms import Term

_ORIGINAL = "_original"


class Translator:
    def __init__(
        self, piece: Slice, cells_of: Mapping[ast.AST, Sequence[Cell]], needed: Collection[str]
    ) -> None:
        """`needed` are the cells that the failure depends on."""
        self.piece, self.resolver, self.cells_of, self.needed = piece, piece.resolver, cells_of, needed
        self._originals = cache(self._find_originals)
        self._op_of = {cell.texts[0]: name for name, cell in piece.cells.items() if cell.op is not None}

    def overrides(self, change: Change) -> Overrides | None:
        """None if the replay cannot compute the new text where the failure depends on the old one."""
        found: dict[str, str] = {}
        for node, text in change.rewrites:
            cells = self.cells_of.get(node, ())
            texts = self._texts(node, text, cells) if cells else {}
            if texts is None:
                return None
            found.update(texts)
        # When two ops change places, each must get what the other was.
        for cell in [it for it in found if it in self._op_of and len(change.rewrites) > 1]:
            result, before = re.compile(rf"\b{self._op_of[cell]}\b"), f"({self.piece.cells[cell].texts[0]})"
            found = {name: before.join(result.split(text)) for name, text in found.items()}
        return found or None

    def _texts(self, node: ast.AST, text: str, cells: Sequence[Cell]) -> dict[str, str] | None:
        try:
            # Inside brackets a slice, and text of several lines, are expressions too.
            new = ast.parse(f"_[\n{text}\n]", mode="eval").body.slice  # type: ignore[attr-defined]
        except SyntaxError:
            return None
        new = self._with_originals(new, node)
        names = [it for it in ast.walk(new) if isinstance(it, ast.Name)]
        depends_on_the_run = any(it.id != _ORIGINAL for it in names)
        found: dict[str, str] = {}
        for cell in cells:
            if found and not depends_on_the_run:
                found[cell.name] = next(iter(found.values()))
                continue
            for name in (it for it in names if it.id == _ORIGINAL):
                self.resolver.pin(name, cell.scope, Term(cell.term.value, (ITSELF,)))
            term = self.resolver.follow(new, cell.scope)
            if term.pieces is not None:
                found[cell.name] = self._spelled_out(term, cell)
            elif cell.name in self.needed:
                return None
        return found

    def _spelled_out(self, term: Term, cell: Cell) -> str:
        """A statement that the edit brings cannot say "this cell", so it is given the cell's text."""
        known_before = len(self.piece.spare)
        text = self.piece.spelled_out(term)
        for name in list(islice(reversed(self.piece.spare), len(self.piece.spare) - known_before)):
            self.piece.spare[name] = self.piece.spare[name].replace(ITSELF, f"({cell.texts[0]})")
        return text

    def _with_originals(self, new: ast.AST, old: ast.AST) -> ast.AST:
        """Where the new text repeats the user's, their own nodes stand: the run is known by those."""
        original = self._originals(old).get(ast.dump(new)) if isinstance(new, ast.expr) else None
        if original is old:
            return ast.Name(_ORIGINAL)
        if original is not None:
            return original
        for field, value in ast.iter_fields(new):
            if isinstance(value, list):
                setattr(new, field, [self._with_originals(it, old) for it in value])
            elif isinstance(value, ast.AST):
                setattr(new, field, self._with_originals(value, old))
        return self.resolver.written_at(self._anchor(old), new) if isinstance(new, ast.Name) else new

    def _find_originals(self, node: ast.AST) -> dict[str, ast.AST]:
        """The expressions of its statement, or of the head of its `if` or loop. Its own parts win."""
        if isinstance(node, ast.FunctionDef):
            roots: list[ast.AST] = [it for it in node.body[-1:] if isinstance(it, ast.Expr)]
        else:
            around = takewhile(
                lambda it: not isinstance(getattr(it, "body", None), list),
                self.resolver.index.ancestors(node),
            )
            roots = [*around, node][-2:]
        nodes = (it for root in roots for it in ast.walk(root) if isinstance(it, ast.expr))
        return {ast.dump(it): it for it in nodes if not isinstance(it, ast.Constant)}

    def _anchor(self, node: ast.AST) -> ast.AST:
        return self.resolver.end_of(node) if isinstance(node, ast.FunctionDef) else node
