"""The largest step: only the failing statement, after the last few steps that computed its operands."""

import keyword
import re
from collections.abc import Iterator

import libcst as cst

from shapebisect.reduce.source.draft import Draft, is_pinned, is_seeding
from shapebisect.reduce.source.observe import Observation
from shapebisect.reduce.source.problem import SourceProblem, guard_of
from shapebisect.syntax.tree import (
    Change,
    Definition,
    Node,
    assigned,
    assignment,
    block,
    callee,
    children,
    code,
    dotted,
    is_import,
    line,
    replace,
    small,
    tag_of,
    unused_name,
    walk,
)
from shapebisect.syntax.unused import without_unused

_DEPTHS = (0, 1, 2, 3, 4, 6, 9, 14, 40)
_SETTINGS = re.compile(r"(?:os\.chdir|torch\.(?:set_|use_|backends\.|autograd\.set_)|sys\.argv)")


class _Unwritable(Exception):
    """A value has neither a constructor nor an expression that made it."""


def slice_to_failure(problem: SourceProblem) -> None:
    """Try the failing statement on constants, then with more and more of what led up to it."""
    seen, best = problem.observe(), problem.best

    def drafts() -> Iterator[Draft]:
        for statement in problem.failing()[-1:]:
            for depth in _DEPTHS:
                for fidelity in range(3):
                    try:
                        yield _Slice(best, seen, fidelity, problem.frozen()).ending_in(statement, depth)
                    except (_Unwritable, cst.CSTValidationError):
                        break

    if seen.values and problem.first(drafts()):
        problem.tidy()


class _Slice:
    def __init__(self, draft: Draft, seen: Observation, fidelity: int, frozen: set[Node]) -> None:
        self.draft, self.scopes = draft, draft.scopes
        self.seen, self.fidelity, self.frozen = seen, fidelity, frozen
        self.steps: list[tuple[int, Node]] = []
        self.names: dict[int, str] = {}
        self.made: dict[Node, str] = {}
        self.needed_globals = {
            variable.name
            for variable in self.scopes.variables.values()
            if variable.owner is draft.module
            if not variable.bindings
            or any(map(self._stays, variable.bindings))
            or any(map(self._in_definition, variable.reads))
        }
        self.taken = set(self.needed_globals)

    def ending_in(self, statement: cst.BaseStatement, depth: int) -> Draft:
        last = self._under_contexts(self._rewritten(self._core(statement), depth, statement), statement)
        steps = [step for _, step in sorted(self.steps, key=lambda step: step[0])]
        imports = [
            one for one in self.draft.statements if is_import(one) and one not in self.draft.module.body
        ]
        context = [*filter(self._ran, imports), *filter(self._is_context, self.draft.module.body)]
        new = [one.deep_clone() for one in (*steps, last)]
        module = cst.Module([*context, *new])  # type: ignore[list-item]
        draft = self.draft.with_module(module).with_imports(*new)
        return draft.with_module(without_unused(draft.module, lambda one: one is new[-1] or is_pinned(one)))

    def _ran(self, statement: Node) -> bool:
        in_try = any(isinstance(outer, cst.Try) for outer in self.scopes.ancestors(statement))
        return not in_try and not self.seen.never_ran(statement)

    def _is_context(self, statement: cst.BaseStatement) -> bool:
        """Whether it defines what a definition may need, or changes a setting of torch's."""
        if is_import(statement) or is_seeding(statement) or isinstance(statement, Definition):
            return True
        if (pair := assigned(statement)) and pair[0] in self.scopes.of:
            return dotted(pair[0]) in self.needed_globals and statement not in self.draft.running
        closed = all(self._stays(part) for part in walk(statement) if part in self.scopes.of)
        return closed and bool(_SETTINGS.match(code(statement))) and statement not in self.draft.running

    def _core(self, statement: cst.BaseStatement) -> Node:
        """What can fail of a statement, as one that can stand at the top level."""
        action, tag = small(statement), tag_of(statement)
        if isinstance(action, cst.Raise):
            guard = guard_of(self.draft, statement)
            if not isinstance(guard, cst.If) or statement not in block(guard):
                raise _Unwritable
            return guard.with_changes(body=guard.body.with_changes(body=[statement]), orelse=None)
        pair = assigned(statement)
        value = (
            pair[1] if pair and dotted(pair[0]) else action.value if isinstance(action, cst.Return) else None
        )
        if isinstance(statement, cst.If | cst.While):
            return line(cst.Expr(cst.Call(cst.Name("bool"), [cst.Arg(statement.test)])), tag)
        if isinstance(statement, cst.For | cst.With):
            return statement.with_changes(body=statement.body.with_changes(body=[]))
        if action is None:
            raise _Unwritable
        return statement if value is None else line(cst.Expr(value), tag)

    def _under_contexts(self, step: Node, origin: Node) -> Node:
        """Put a step back in the `with` blocks that it was written in, such as `torch.no_grad()`."""
        for outer in self.scopes.ancestors(self.scopes.statement(origin)):
            if isinstance(outer, cst.With):
                names = [part for item in outer.items for part in walk(item) if part in self.scopes.of]
                if all(map(self._stays, names)):
                    step = outer.with_changes(body=outer.body.with_changes(body=[step]))
        return step

    def _stays(self, name: Node) -> bool:
        """Whether the name means the same in the slice: it is imported, or a top-level definition."""
        variable = self.scopes.of[name]
        defined = all(isinstance(self.scopes.parent[one], Definition) for one in variable.bindings)
        return self.scopes.is_static(name) or (defined and variable.owner is self.draft.module)

    def _in_definition(self, node: Node) -> bool:
        return any(isinstance(outer, Definition) for outer in self.scopes.ancestors(node))

    def _rewritten(self, root: Node, depth: int, origin: Node) -> Node:
        """The node with a variable of the slice, or a literal, for each value that it takes in."""
        changes: dict[Node, Change] = {}
        inner = {part for part in walk(root) if not isinstance(part, cst.BaseStatement)}

        def visit(node: Node) -> None:
            variable = self.scopes.of.get(node)
            if variable is not None and (self._stays(node) or variable.owner in inner):
                return
            if node in self.seen.values and node is not root and self.seen.passes_on(node):
                local = any(
                    self.scopes.of[part].owner in inner for part in walk(node) if part in self.scopes.of
                )
                if (
                    not local
                    and not (node in self.frozen and isinstance(node, cst.Call))
                    and (stand_in := self._stand_in(node, depth, origin)) is not None
                ):
                    changes[node] = stand_in
                    return
            if variable is not None and node not in self.scopes.stored and not self.seen.never_ran(node):
                raise _Unwritable
            for child in children(node):
                visit(child)

        visit(root)
        holder = replace(cst.Expr(root), changes).value if isinstance(root, cst.BaseExpression) else None
        return holder or replace(root, changes)

    def _stand_in(self, node: Node, depth: int, origin: Node) -> cst.BaseExpression | None:
        value = self.seen.values[node]
        constructor = value.constructor(2 if value.kind == "scalar" else self.fidelity)
        if value.kind == "scalar":
            if constructor is None or not (node in self.frozen or node in self.scopes.stored):
                return constructor
            name = unused_name(_name_for(node), self.taken)
            self.steps.append((0, assignment(name, constructor)))
            return cst.Name(name)
        producer = self.seen.producer(node, self.scopes)
        if producer is None and value.kind == "user" and isinstance(node, cst.Call):
            return None
        if producer in self.made:
            return cst.Name(self.made[producer])
        if value.object in self.names:
            return cst.Name(self.names[value.object])
        if producer is not None and (depth or constructor is None):
            try:
                made = self._rewritten(producer, max(depth - 1, 0), producer)
            except _Unwritable:
                pass
            else:
                name = self.made[producer] = unused_name(self._name_of(producer, node), self.taken)
                step = assignment(name, made, tag_of(self.scopes.statement(producer)))  # type: ignore[arg-type]
                self.steps.append((self.seen.values[producer].last, self._under_contexts(step, producer)))
                return cst.Name(name)
        if constructor is None:
            return None
        name = self.names[value.object] = unused_name(_name_for(node), self.taken)
        self.steps.append(
            (0, assignment(name, constructor, tag_of(self.scopes.statement(producer or origin))))
        )
        return cst.Name(name)

    def _name_of(self, producer: Node, use: Node) -> str:
        pair = assigned(self.scopes.statement(producer))
        return _name_for(pair[0] if pair and pair[1] is producer and not dotted(use) else use)


def _name_for(node: Node) -> str:
    name = node.attr.value if isinstance(node, cst.Attribute) else "out" if callee(node) else dotted(node)
    return "owner" if name == "self" else name if name and not keyword.iskeyword(name) else "value"
