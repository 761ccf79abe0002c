"""Passes that remove statements, and the control flow around them."""

from collections.abc import Iterator, Sequence

import libcst as cst

from shapebisect.reduce.source.draft import Draft, is_pinned
from shapebisect.reduce.source.expressions import stand_ins
from shapebisect.reduce.source.observe import Observation
from shapebisect.reduce.source.problem import SourceProblem
from shapebisect.syntax.tree import (
    Change,
    Changes,
    Definition,
    Node,
    assigned,
    assignment,
    block,
    callee,
    fill,
    find,
    is_import,
    line,
    small,
    tag_of,
    walk,
)


def drop_what_never_ran(problem: SourceProblem) -> None:
    """Statements that never started, functions never called, and tests that always went one way."""
    seen, best = problem.observe(), problem.best
    unstarted: dict[Node, Change] = {one: None for one in best.statements if seen.never_ran(one)}
    decided: dict[Node, Change] = {}
    for node in best.scopes.parent:
        if node in problem.frozen():
            continue
        if isinstance(node, cst.FunctionDef) and block(node) and seen.never_ran(block(node)[0]):
            if isinstance(best.scopes.scope[node], cst.ClassDef) and not node.name.value.startswith("__"):
                decided[node] = None
        elif isinstance(node, cst.If | cst.IfExp) and (test := seen.values.get(node.test)):
            if test.type == "bool" and not test.varied and not isinstance(best.scopes.parent[node], cst.If):
                decided[node] = _branches(node)["False" in test.forms]
        elif isinstance(node, cst.Else) and all(map(seen.never_ran, block(node))):
            unstarted[node] = None
        elif isinstance(node, cst.Try) and all(
            seen.never_ran(s) for one in node.handlers for s in block(one)
        ):
            decided[node] = _branches(node)[0]
        elif (
            isinstance(action := small(node), cst.Expr)
            and callee(action.value) == "print"
            and node not in best.running
        ):
            decided[node] = None
    if not problem.attempt(best.edited(unstarted | decided), best.edited(unstarted)):
        problem.tidy()


def drop_statements(problem: SourceProblem) -> None:
    """Statements that are there for their effect, in chunks; then those that define something, one by one."""
    frozen = problem.frozen()

    def effects(draft: Draft) -> list[Node]:
        return [one for one in draft.statements if one not in frozen and _is_effect(draft, one)]

    before = problem.best
    problem.attempt(before.edited(dict.fromkeys(effects(before))))
    if len(effects(problem.best)) > 8:
        problem.drop_chunks(effects, lambda draft, chunk: draft.edited(dict.fromkeys(chunk)))
        problem.tidy()
    problem.each(reversed(problem.best.statements), lambda statement: _cuts(problem.best, statement))


def _is_effect(draft: Draft, statement: Node) -> bool:
    if isinstance(statement, Definition) or isinstance(
        small(statement), cst.Return | cst.Global | cst.Nonlocal
    ):
        return False
    initialises = any(callee(call) == "__init__" for call in find(statement, cst.Call))
    return not initialises and not is_import(statement) and _is_droppable(draft, statement)


def _is_droppable(draft: Draft, statement: Node) -> bool:
    """False where dropping it would surely end in a NameError or an AttributeError."""
    if statement in draft.running or is_pinned(statement):
        return False
    scopes, inside = draft.scopes, set(walk(statement))
    for target in inside & scopes.stored:
        if isinstance(target, cst.Attribute):
            namesakes = [
                n for n in scopes.parent if isinstance(n, cst.Attribute) and n.attr.value == target.attr.value
            ]
            outside = [namesake in scopes.stored for namesake in namesakes if namesake not in inside]
            if outside and not any(outside):
                return False
        elif (
            (variable := scopes.of.get(target))
            and inside.issuperset(variable.bindings)
            and not inside.issuperset(variable.reads)
        ):
            return False
    return True


def _cuts(draft: Draft, statement: cst.BaseStatement) -> Iterator[Changes]:
    if _is_droppable(draft, statement) and not isinstance(small(statement), cst.Global | cst.Nonlocal):
        yield {statement: None}
    action, pair = small(statement), assigned(statement)
    if pair and _is_unread(draft, pair[0]):
        yield {statement: line(cst.Expr(pair[1]), tag_of(statement))}
    elif isinstance(action, cst.Return) and action.value and statement in draft.running:
        yield {statement: line(cst.Expr(action.value), tag_of(statement))}
    elif pair and isinstance(pair[0], cst.Tuple | cst.List):
        yield from _unpackings(draft, statement, pair[0].elements, pair[1])


def _is_unread(draft: Draft, target: Node) -> bool:
    if isinstance(target, cst.Tuple | cst.List):
        return all(_is_unread(draft, element.value) for element in target.elements)
    return target in draft.scopes.of and not draft.scopes.of[target].reads


def _unpackings(
    draft: Draft, statement: Node, targets: Sequence[cst.BaseElement], value: cst.BaseExpression
) -> Iterator[Changes]:
    """Assign separately what was unpacked, so that each part can go or be replaced by itself."""
    tag = tag_of(statement)
    if isinstance(value, cst.Tuple | cst.List) and len(value.elements) == len(targets):
        yield {
            statement: [
                assignment(t.value, v.value, tag) for t, v in zip(targets, value.elements, strict=True)
            ]
        }
    variables = [draft.scopes.of.get(target.value) for target in targets]
    used = [index for index, variable in enumerate(variables) if variable is None or variable.reads]
    if len(used) == 1:
        yield {statement: assignment(targets[used[0]].value, fill(f"{{}}[{used[0]}]", value), tag)}


def unwrap_blocks(problem: SourceProblem) -> None:
    """Run a loop's body once, take one branch of an `if`, and leave a `with` or a `try`."""
    seen = problem.observe()
    kinds = cst.For | cst.While | cst.If | cst.With | cst.Try
    compound = [one for one in problem.best.statements if isinstance(one, kinds)]

    def edits(statement: cst.BaseStatement) -> Iterator[Changes]:
        if isinstance(statement, cst.For | cst.While):
            yield from _loop_edits(problem.best, seen, statement)
        elif not isinstance(problem.best.scopes.parent[statement], cst.If):
            for branch in _branches(statement):
                left = {part for one in branch for part in walk(one)}
                if statement not in problem.best.running or left & problem.best.running:
                    yield {statement: branch}

    problem.each(compound, edits)


def _branches(node: Node) -> list[list[Node]]:
    if isinstance(node, cst.IfExp):
        return [[node.body], [node.orelse]]
    if isinstance(node, cst.If):
        return [[*block(node)], [node.orelse] if isinstance(node.orelse, cst.If) else [*block(node.orelse)]]
    if isinstance(node, cst.Try):
        after = block(node.finalbody)
        handled: list[list[Node]] = [[*block(handler), *after] for handler in node.handlers]
        return [[*block(node), *block(node.orelse), *after], *handled]
    return [[*block(node)]]


def _loop_edits(draft: Draft, seen: Observation, loop: cst.For | cst.While) -> Iterator[Changes]:
    scopes, tag = draft.scopes, tag_of(loop)
    jumps: dict[Node, Change] = {
        one: None
        for one in walk(loop)
        if isinstance(small(one), cst.Break | cst.Continue)
        if next(outer for outer in scopes.ancestors(one) if isinstance(outer, cst.For | cst.While)) is loop
    }
    names = find(loop.target, cst.Name) if isinstance(loop, cst.For) else []
    names = [name for name in names if name in scopes.of and scopes.of[name].reads]
    options = [stand_ins(draft, seen, name) for name in names]
    for choice in range(max(map(len, options), default=1) if all(options) else 0):
        picks = [values[min(choice, len(values) - 1)] for values in options]
        body = [*(assignment(n.value, pick, tag) for n, pick in zip(names, picks, strict=True)), *block(loop)]
        yield {loop: body, **jumps}
        if isinstance(loop, cst.For) and choice == 0:
            twice = cst.parse_expression("range(2)")
            yield {loop: cst.For(cst.Name("_"), twice, loop.body.with_changes(body=body))}
    if isinstance(loop, cst.For):
        first = assignment(loop.target, fill("next(iter({}))", loop.iter), tag)
        yield {loop: [first, *block(loop)], **jumps}
