"""The failing step as cells that a replay computes: one for each op and each expression of the user's."""

import ast
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from shapebisect.explain.conflict.spelling import REPLAYED_ROLES, Spelling
from shapebisect.facts.origins import unrun
from shapebisect.facts.origins.resolver import Resolver
from shapebisect.facts.origins.scopes import Scope
from shapebisect.facts.origins.terms import UNKNOWN, Known, Term, composed
from shapebisect.model.argument import Ref, Symbol
from shapebisect.model.graph import Op
from shapebisect.model.value import Value
from shapebisect.model.variables import ObjectRef

MOST_OPS, DEEPEST_ANCESTOR = 1500, 12
FAULT = "_x0"
ITSELF = "_s0"
"""In a cell's new text: what the cell was before."""


@dataclass(frozen=True, eq=False)
class Cell:
    name: str
    texts: tuple[str, ...]
    """The replay takes the first that does what was recorded."""
    term: Term
    op: Op | None = None
    expected: Any = None
    """The shape and dtype of each tensor that it gave, its integer, or the name of the error it raised."""

    @property
    def scope(self) -> Scope:
        """Only for a cell that stands for an expression of the user's."""
        assert self.term.scope is not None
        return self.term.scope


class Slice:
    def __init__(self, resolver: Resolver, fault: Op | None, error: str, is_about_range: bool) -> None:
        self.resolver, self.graph, self.fault = resolver, resolver.graph, fault
        self._indices = fault.inputs if fault and is_about_range else ()
        self.spelling = Spelling(resolver)
        self.cells: dict[str, Cell] = {}
        self.spare: dict[str, str] = {}
        """What only a change reads, such as a layer that was never called."""
        self.later: list[str] = []
        """The statements that follow the failure, and never ran."""
        self.is_check = False
        """Whether the failure is an `assert`, `raise` or unpacking, whose words a replay does not repeat."""
        self.checked: ast.AST | None = None
        """The condition of that `assert` or `raise`."""
        self._names: dict[Term, str] = {}
        self._depth = 0
        for op in self._recent_ops():
            self._add_statement(f"_r{op.id}")
        self._add_failure(error)

    def _recent_ops(self) -> list[Op]:
        """Those of the step before count too: an edit must not break what passed."""
        last = self.fault.id if self.fault else self.resolver.timeline.end
        ops = [op for op in self.graph.ops if op.id < last and op.role in REPLAYED_ROLES and op.outputs]
        ops.sort(key=lambda op: op.id)
        step = self.fault.step if self.fault else max((op.step for op in ops), default=0)
        return [op for op in ops if op.step >= step - 1 and op.stack][-MOST_OPS:]

    def _add_failure(self, error: str) -> None:
        timeline, fault = self.resolver.timeline, self.fault
        written = self.spelling.as_written(fault) if fault else None
        scope = written.scope if written else timeline.scope_at(timeline.failed_at, timeline.end)
        node = written.node if written else next(iter(timeline.failed_at), None)
        inner: Known = UNKNOWN
        if written is None and node is not None and scope is not None:
            node, written = self._failing_statement(node, scope)
            if written is None and fault is not None and isinstance(fault.callee, Ref):
                inner = ObjectRef(self.resolver.layer_objects.get(fault.callee.id, -1))
            elif written is None and fault is not None and (call := self.spelling.layer_call_around(fault)):
                inner = call.module
        recorded = (self.spelling.as_its_layer(fault), self.spelling.as_recorded(fault)) if fault else ()
        terms = [it for it in (written, *recorded) if it]
        if not terms:
            return
        error = "AssertionError" if self.checked else error  # whatever the user's own check raises
        self.cells[FAULT] = Cell(FAULT, tuple(map(self._reference, terms)), terms[0], fault, error)
        if node is not None and scope is not None and (written or isinstance(inner, ObjectRef)):
            known_before = len(self.resolver.unrun)
            unrun.go_on(self.resolver, node, scope, Term(pieces=(FAULT,), name=FAULT), inner)
            self.later = list(self.resolver.unrun)[known_before:]
            for name in self.later:
                self._add_statement(name)

    def _failing_statement(self, node: ast.AST, scope: Scope) -> tuple[ast.AST, Term | None]:
        """The expression to go on from, and a term that fails as the statement did."""
        index, follow = self.resolver.index, self.resolver.follow
        statement = index.statement_of(node)
        guard = index.parent.get(statement)
        if isinstance(statement, ast.Assign) and node in statement.targets and isinstance(node, ast.Tuple):
            count, starred = len(node.elts), any(isinstance(it, ast.Starred) for it in node.elts)
            self.is_check, node = True, statement.value
            term = composed(UNKNOWN, "unpacked(", follow(node, scope), f", {count}, {starred})")
        elif isinstance(statement, ast.Assert) and node in (statement, statement.test):
            self.is_check, node, self.checked = True, statement.test, statement.test
            term = composed(UNKNOWN, "holds(", follow(node, scope), ")")
        elif isinstance(statement, ast.Raise) and isinstance(guard, ast.If) and statement in guard.body:
            self.is_check, node, self.checked = True, guard.test, guard.test
            term = composed(UNKNOWN, "holds(not ", follow(node, scope), ")")
        else:
            return node, self.spelling.composed_anew(node, scope)
        return node, term if term.pieces else None

    def _add_statement(self, name: str) -> None:
        if name in self.cells:
            return
        self._depth += 1
        terms, op = self._spellings(name)
        texts = tuple(map(self._reference, terms))
        self._depth -= 1
        tensors = self.graph.tensors(op.outputs) if op else []
        expected = [[it.shape, self.spelling.dtype_of(it), self._highest_index(it)] for it in tensors]
        for shape, _, highest in expected:
            if highest is not None:
                texts = (texts[0], f"reaching({texts[0]}, {shape}, {highest})", *texts[1:])
        self.cells[name] = Cell(name, texts, terms[0], op, expected if op else None)

    def _highest_index(self, value: Value) -> int | None:
        """Of an operand of the failing op. A replay from made-up data might not reach it."""
        is_index = value.id in self._indices and "int" in value.dtype
        return int(value.range.high) if is_index and value.range else None

    def _spellings(self, name: str) -> tuple[list[Term], Op | None]:
        kind, number, spelling = name[1], int(name[2:]), self.spelling
        if kind == "f":
            return [self.resolver.unrun[name]], None
        if kind == "m":
            return [spelling.layer(ObjectRef(number))], None
        if kind == "v":
            return [Term(Ref(number), (spelling.made_up(Ref(number)),))], None
        op = self.graph.by_id[number]
        if self._depth > DEEPEST_ANCESTOR or op.role not in REPLAYED_ROLES or FAULT in self.cells:
            made_up = Term(pieces=(spelling.made_up(op.result),))
            return [spelling.at_its_expression(op, made_up) if op.role == "source" else made_up], op
        terms = [spelling.as_written(op), spelling.as_recorded(op), spelling.by_its_shapes(op)]
        if terms[0] is None:
            terms[0] = spelling.as_its_layer(op)
            terms = [spelling.at_its_expression(op, it) for it in terms if it is not None]
        return [it for it in terms if it is not None and it.pieces and name not in it.uses], op

    def _reference(self, term: Term) -> str:
        """The text by which others use a term. One that stands for an expression of the user's is a cell."""
        if term.node is None or not self.resolver.index.has(term.node) or self._names_a_function(term):
            return self.body(term)
        if term not in self._names:
            text = self.body(term)
            name = self._names[term] = f"_t{len(self._names)}"
            if type(term.value) is int and FAULT not in self.cells:
                self.cells[name] = Cell(name, (text, repr(term.value)), term, expected=term.value)
            else:
                self.cells[name] = Cell(name, (text,), term)
        return self._names[term]

    def body(self, term: Term) -> str:
        if term.name:
            self._add_statement(term.name)
        return "".join(it if isinstance(it, str) else self._reference(it) for it in term.pieces or ())

    def _names_a_function(self, term: Term) -> bool:
        assert term.node is not None
        parent = self.resolver.index.parent.get(term.node)
        if isinstance(term.value, Symbol) and isinstance(parent, ast.Attribute):
            return True
        return (
            isinstance(parent, ast.Call)
            and parent.func is term.node
            and not isinstance(term.value, ObjectRef)
        )

    def open_calls(self, cells_of: Mapping[ast.AST, Sequence[Cell]]) -> dict[ast.AST, Cell]:
        """The user's calls that had not returned at the failure, each with the cell for its result."""
        calls = self.resolver.timeline.failed_at[1:]
        return {
            node: cell for node in calls for cell in cells_of.get(node, ()) if cell.scope.past is not None
        }

    def bypassing(self, cell: Cell, overrides: Mapping[str, str]) -> Mapping[str, str]:
        """To call something else in the place of an open call is to leave the failing op out."""
        if cell.scope.past is None or cell.name not in overrides:
            return overrides
        return {**overrides, FAULT: overrides[cell.name]}

    def later_inside(self, call: Cell) -> set[str]:
        """The statements between the failure and the return of an open call."""
        names = list(self.cells)
        return set(self.later).intersection(names[: names.index(call.name)])

    def spelled_out(self, term: Term) -> str:
        """The text of a term for a change, which reads only whole statements."""
        for name in sorted(term.uses):
            if name not in self.cells and name not in self.spare:
                self.spare[name] = self.spelled_out(self._spellings(name)[0][0])
        return term.text
