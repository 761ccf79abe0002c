"""Runs a draft with every expression wrapped, to learn what ran and what values it had."""

import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import libcst as cst

from shapebisect.model.outcome import Outcome, Program
from shapebisect.reduce.source.draft import Draft, is_constant
from shapebisect.syntax.scopes import Scopes
from shapebisect.syntax.tree import (
    Change,
    Node,
    block,
    code,
    dotted,
    find,
    line,
    replace,
    small,
    tag_of,
    walk,
)
from shapebisect.target.interpreter import PROBE

COMPILERS = re.compile(r"\bjit\b|\bcompile\b|\bexport\b|\bfx\b")
_UNOBSERVED = cst.Annotation | cst.Decorator | cst.MatchPattern | cst.Import | cst.ImportFrom
_NO_VALUE = cst.StarredElement | cst.Ellipsis


@dataclass(frozen=True)
class Observed:
    """What an expression last evaluated to."""

    kind: str
    """`tensor`, `scalar`, `user` (a function or instance of theirs) or `other`."""
    type: str
    object: int
    """The same for expressions whose value was one object."""
    forms: list[str]
    """Source that would make it, plainest first; empty if there is none."""
    first: int
    last: int
    """When it was first and last evaluated, on a clock that counts expressions."""
    varied: bool
    shape: list[int] | None = None
    grad: bool = False

    def constructor(self, fidelity: int = 0) -> cst.BaseExpression | None:
        try:
            return (
                cst.parse_expression(self.forms[min(fidelity, len(self.forms) - 1)]) if self.forms else None
            )
        except cst.ParserSyntaxError:
            return None


@dataclass(frozen=True)
class Observation:
    values: Mapping[Node, Observed]
    """For a statement, only that it started. For a name that is assigned, its new value."""
    watched: frozenset[Node] = frozenset()

    def never_ran(self, node: Node) -> bool:
        return node in self.watched and node not in self.values

    def producer(self, node: Node, scopes: Scopes) -> cst.BaseExpression | None:
        """The latest expression before this one that computed, and did not just pass on, the same object."""
        value = self.values[node]
        makers = [
            other
            for other, seen in self.values.items()
            if seen.object == value.object
            and seen.last < value.last
            and isinstance(other, cst.BaseExpression)
            if other in scopes and not self.passes_on(other)
        ]
        return max(makers, key=lambda maker: self.values[maker].last, default=None)

    def passes_on(self, node: Node) -> bool:
        """Whether it only names a value, or fetches it from the user's own objects and functions."""
        if isinstance(node, cst.Name | cst.IfExp):
            return True
        source = node.func if isinstance(node, cst.Call) else getattr(node, "value", None)
        if not isinstance(node, cst.Call | cst.Attribute | cst.Subscript) or source is None:
            return False
        if source not in self.values:
            return False
        holder = self.values[source]
        fetches = (
            isinstance(node, cst.Attribute | cst.Subscript) and holder.kind == "other" and not holder.forms
        )
        return holder.kind == "user" or (
            fetches and node in self.values and self.values[node].kind != "other"
        )


def kernels_of(draft: Draft) -> set[Node]:
    """If it starts a compiler: all functions but those that start one, or lead there."""
    functions = find(draft.module, cst.FunctionDef) if COMPILERS.search(draft.program.source) else []
    return {it for it in functions if not COMPILERS.search(code(it.body)) and it.name.value != "__init__"}


def callbacks_of(draft: Draft) -> set[Node]:
    """The functions that are handed to another, which may compile them unasked."""
    scopes = draft.scopes
    functions = (it for it in find(draft.module, cst.FunctionDef) if it.name in scopes.of)
    handed = (
        it
        for it in functions
        if any(isinstance(scopes.parent[read], cst.Arg) for read in scopes.of[it.name].reads)
    )
    return {*handed, *find(draft.module, cst.Lambda)}


class Instrumented:
    """The `skipped` functions are left alone: a compiler that is given one cannot compile our calls."""

    def __init__(self, draft: Draft, *, eager: bool, skipped: set[Node]) -> None:
        self._scopes = draft.scopes
        self._nodes: list[Node] = []
        changes: dict[Node, Change] = {}
        for node in self._observable(draft.module, skipped):
            if isinstance(node, cst.BaseStatement):
                changes[node] = self._statement(node, changes)
            else:
                changes[node] = self._call(node, node)
        body = [one for one in draft.module.body if not code(one).startswith("from __future__ ")]
        on_stack = [
            n for n, node in enumerate(self._nodes) if tag_of(self._scopes.statement(node)) in draft.stack
        ]
        # The module is indented into a `try`, since nothing else runs after a candidate has failed.
        frame: Any = cst.parse_module(
            "import _observer\nfrom _observer import seen as _seen\n"
            f"_observer.start({eager}, {on_stack})\ntry:\n    pass\nfinally:\n    _observer.finish()\n"
        ).body
        wrapped = frame[-1].with_changes(body=cst.IndentedBlock(replace(cst.Module(body), changes).body))
        future = [one for one in draft.module.body if one not in body]
        observer = ("_observer.py", (PROBE / "runner" / "observer.py").read_bytes())
        source = cst.Module([*future, *frame[:-1], wrapped]).code
        self.program = Program(source, (*draft.files, observer), confined=True)

    def read(self, outcome: Outcome) -> Observation:
        values = {}
        for row in outcome.notes.splitlines():
            try:
                number, facts = json.loads(row)
                values[self._nodes[number]] = Observed(**facts)
            except ValueError:  # A process died as it wrote.
                continue
        return Observation(values, frozenset(self._nodes))

    def _observable(self, node: Node, skipped: set[Node]) -> Iterator[Node]:
        blocked: set[Node] = set()
        for part in walk(node):
            parent = self._scopes.parent.get(part)
            if parent in blocked or parent in skipped or isinstance(part, _UNOBSERVED):
                blocked.add(part)
            elif isinstance(part, cst.BaseStatement):
                if not isinstance(parent, cst.If) and not code(part).startswith("from __future__ "):
                    yield part
            elif isinstance(part, cst.BaseExpression) and self._has_value(part):
                yield part

    def _has_value(self, node: cst.BaseExpression) -> bool:
        scopes = self._scopes
        parent = scopes.parent[node]
        if node in scopes.stored or isinstance(node, _NO_VALUE) or isinstance(parent, cst.ConcatenatedString):
            return False
        if isinstance(node, cst.Name) and (node not in scopes.of or isinstance(parent, cst.NameItem)):
            return False
        literal = is_constant(node) and not isinstance(node, cst.Call | cst.List | cst.Dict)
        return not literal and not scopes.is_static(node)

    def _call(self, node: Node, *value: Any) -> cst.Call:
        self._nodes.append(node)
        number = cst.Integer(str(len(self._nodes) - 1))
        return cst.Call(cst.Name("_seen"), [cst.Arg(part) for part in (number, *value)])

    def _statement(self, statement: cst.BaseStatement, changes: dict[Node, Change]) -> list[Node]:
        """The statement between notes that it started, and of what it bound."""
        action = small(statement)
        before = [line(cst.Expr(self._call(statement)))]
        if isinstance(action, cst.AugAssign) and dotted(action.target):
            return [*before, line(cst.Expr(self._call(action.target, action.target.deep_clone()))), statement]
        if isinstance(statement, cst.For):
            notes = self._bound(statement.target)
            changes[statement.body] = statement.body.with_changes(body=[*notes, *block(statement)])
        targets = action.targets if isinstance(action, cst.Assign) else ()
        return [*before, statement, *(note for target in targets for note in self._bound(target))]

    def _bound(self, target: Node) -> list[Node]:
        names = [name for name in find(target, cst.Name) if name in self._scopes.stored]
        return [line(cst.Expr(self._call(name, name.deep_clone()))) for name in names]
