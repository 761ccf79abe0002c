"""A module that only hands its input to its one layer is replaced by that layer.

Export, tracing and quantization want a module, so there such a class cannot become a function.
"""

from collections.abc import Iterator

import libcst as cst

from shapebisect.reduce.source.problem import SourceProblem
from shapebisect.syntax.tree import (
    Change,
    Changes,
    Node,
    assigned,
    assignment,
    block,
    callee,
    code,
    dotted,
    find,
    tag_of,
    unused_name,
)


def keep_only_the_layer(problem: SourceProblem) -> None:
    classes = [it for it in problem.best.module.body if isinstance(it, cst.ClassDef)]
    problem.each(classes, lambda definition: _edits(problem, definition))


def _edits(problem: SourceProblem, definition: cst.ClassDef) -> Iterator[Changes]:
    scopes = problem.best.scopes
    methods = {it.name.value: it for it in block(definition) if isinstance(it, cst.FunctionDef)}
    setup = [it for it in block(methods.get("__init__")) if not code(it).startswith("super(")]
    made = [scopes.parent[it] for it in scopes.of[definition.name].reads if not scopes.within(it, definition)]
    pair = assigned(setup[0]) if len(setup) == 1 else None
    if pair is None or len(made) != 1 or not set(methods) <= {"__init__", "forward"}:
        return
    attribute, forward = dotted(pair[0]).removeprefix("self."), methods.get("forward")
    calls = find(forward, cst.Call) if forward else []
    if not attribute.isidentifier() or [callee(it) for it in calls] not in ([], [attribute]):
        return
    name = unused_name(attribute, scopes.names() - {attribute})
    changes: dict[Node, Change] = {
        definition: assignment(name, pair[1].deep_clone(), tag_of(setup[0])),
        made[0]: cst.Name(name),
    }
    for use in find(problem.best.module, cst.Attribute):
        if use.attr.value == attribute and not scopes.within(use, definition):
            changes[use] = use.value
    if forward and calls and calls[0].args:
        parameters = [it.name.value for it in forward.params.params[1:]]
        yield {**changes, **_for_the_layer(problem, parameters, dotted(calls[0].args[0].value))}
    yield changes


def _for_the_layer(problem: SourceProblem, parameters: list[str], used: str) -> dict[Node, Change]:
    """Example inputs, and settings by a parameter's name, keep only what is for the layer's one input."""
    changes: dict[Node, Change] = {}
    for argument in (it for statement in problem.failing() for it in find(statement, cst.Arg)):
        given, kept = argument.value, []
        if isinstance(given, cst.Tuple) and len(given.elements) == len(parameters):
            kept = [it.value for it, name in zip(given.elements, parameters, strict=True) if name == used]
        elif isinstance(given, cst.Dict):
            entries = (it for it in given.elements if isinstance(it, cst.DictElement))
            kept = [it.value for it in entries if code(it.key).strip("\"'") == used]
        if kept:
            changes[given] = cst.Tuple([cst.Element(kept[0].deep_clone())])
    return changes
