"""Follows a value of the wrong kind, such as None or a string, back to where it was made. Nothing is run."""

import ast
from collections.abc import Iterator
from dataclasses import replace

from shapebisect.explain.case import Case
from shapebisect.explain.conflict.inquiry import Inquiry
from shapebisect.explain.edits.statements import return_statements
from shapebisect.explain.edits.surroundings import Surroundings
from shapebisect.facts.origins.resolver import Resolver
from shapebisect.facts.origins.terms import Known, Term, is_known, same
from shapebisect.facts.origins.written import sources_of
from shapebisect.facts.source import last_name, own_nodes
from shapebisect.model.argument import Opaque
from shapebisect.model.edit import Edit, TrailStep
from shapebisect.model.variables import Sized

LONGEST_TEXT = 24


def history_of_wrong_value(case: Case, inquiry: Inquiry) -> list[TrailStep]:
    """From its origin to the failing line. Empty unless the message names the type of something there."""
    resolver = inquiry.resolver
    for term in _operands(case, resolver):
        kind = _kind_of(term.value, resolver)
        if kind and case.symptoms.names_type(kind):
            nodes = [*_followed(term)]
            nodes += _only_source(nodes[-1], resolver) if nodes else []
            steps = {str(step.place): step for node in nodes if (step := _step(node, kind, resolver))}
            return list(steps.values())[::-1]
    return []


def function_without_return(case: Case, inquiry: Inquiry) -> tuple[str, Edit] | None:
    """For a None that came through a library, such as a DataLoader: the one function that can give it."""
    resolver, index = inquiry.resolver, inquiry.resolver.index
    if not case.symptoms.mentions_none or not resolver.timeline.failed_at:
        return None
    statement = index.statement_of(resolver.timeline.failed_at[0])
    start = statement.iter if isinstance(statement, ast.For) else resolver.timeline.failed_at[0]
    if isinstance(statement, ast.Assign) and start in statement.targets:
        start = statement.value
    found = [it for it in sources_of(start, resolver.bindings) if isinstance(it, ast.FunctionDef)]
    found = found if len(found) == 1 else _forward_that_gave_none(resolver)
    if not found:
        return None
    returns = next(return_statements(found[0], Surroundings(resolver)), None)
    if returns is None:
        return None
    name = found[0].name
    return name, index.edit(index.key_of(found[0]), returns.splices, f"`{name}` returns its result")


def _forward_that_gave_none(resolver: Resolver) -> list[ast.FunctionDef]:
    """Inside a `Sequential`, no expression of the user's holds what one module hands to the next."""
    last = max(resolver.variables.calls, key=lambda call: call.end, default=None)
    module = resolver.object(last.module) if last and last.end and last.result is None else None
    forward = resolver.bindings.method(module.kind, "forward") if module and module.is_users else None
    has_return = forward is not None and any(isinstance(it, ast.Return) for it in own_nodes(forward))
    return [forward] if forward and not has_return else []


def _operands(case: Case, resolver: Resolver) -> Iterator[Term]:
    timeline = resolver.timeline
    scope = timeline.scope_at(timeline.failed_at, timeline.end)
    if scope is None:
        return
    node = timeline.failed_at[0]
    statement = resolver.index.statement_of(node)
    if isinstance(statement, ast.Assign) and node in statement.targets:
        node = statement
    for part in ast.walk(node):
        is_read = isinstance(getattr(part, "ctx", None), ast.Load)
        if is_read and getattr(resolver.index.parent[part], "func", None) is not part:
            term = resolver.follow(part, scope)
            # Of a string from outside the program, only the type is kept.
            held = scope.variables.get(part.id) if isinstance(part, ast.Name) else None
            yield replace(term, value=held) if isinstance(held, Opaque) else term


def _kind_of(value: Known, resolver: Resolver) -> str:
    """The name of its type; for a list, that of its items."""
    held = resolver.object(value)
    if held is not None:
        return held.kind
    if isinstance(value, Sized | Opaque):
        return value.kind.rpartition(".")[2]
    if isinstance(value, list) and value and isinstance(value[0], Sized | int | str | tuple | None):
        return _kind_of(value[0], resolver)
    return type(value).__name__ if isinstance(value, int | float | str | tuple | list | dict | None) else ""


def _followed(term: Term | None) -> Iterator[ast.AST]:
    """The user's expressions that had this very value, the latest first."""
    while term is not None:
        if term.node is not None:
            yield term.node
        value, inner = term.value, (*term.parts, *term.leads)
        only_passes_on = len(inner) == 1 and (term.pieces is None or len(term.pieces) == 1)
        term = next(
            (it for it in inner if only_passes_on or (is_known(value) and same(it.value, value))), None
        )


def _only_source(node: ast.AST, resolver: Resolver) -> list[ast.AST]:
    """Where the run says no more, the text may still leave one way back."""
    if not isinstance(node, ast.Attribute) or not resolver.index.has(node):
        return []
    trees = resolver.index.trees_with(f".{node.attr}")
    stores = [
        it for tree in trees for it in ast.walk(tree) if isinstance(getattr(it, "ctx", None), ast.Store)
    ]
    found = [it for it in stores if isinstance(it, ast.Attribute) and it.attr == node.attr]
    return [found[0]] if len(found) == 1 else []


def _step(node: ast.AST, kind: str, resolver: Resolver) -> TrailStep | None:
    index = resolver.index
    if not index.has(node):
        return None
    article = "an" if kind.startswith(("a", "e", "i", "o", "nd")) else "a"
    fact = "None" if kind == "NoneType" else f"{article} {kind}"
    if isinstance(node, ast.FunctionDef):
        return TrailStep(f"{node.name}()", fact, index.place_of(node.body[-1]))
    parent = index.parent.get(node)
    if isinstance(parent, ast.Return):
        name = f"{getattr(index.function_of(node), 'name', '')}()"
    else:
        name = index.text_of(parent.targets[0] if isinstance(parent, ast.Assign) else node)
    return TrailStep(name if len(name) <= LONGEST_TEXT else last_name(node), fact, index.place_of(node))
