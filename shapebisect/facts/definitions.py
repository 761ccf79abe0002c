"""The user's own classes and functions in a graph, and their statements that a failure is about."""

import ast
import re
from dataclasses import replace

from shapebisect.model.argument import Arg, Definition, Ref
from shapebisect.model.failure import Failure
from shapebisect.model.graph import Graph, Op


def definitions_in(graph: Graph) -> list[Definition]:
    hooks = [hook for op in graph.ops for value in op.outputs for hook in graph.values[value].hooks]
    nodes = [*hooks, *(node for op in graph.ops for node in op.nodes)]
    return list(dict.fromkeys(node for node in nodes if isinstance(node, Definition)))


def redefined(graph: Graph, old: Definition, new: Arg) -> Graph:
    def swap(arg: Arg) -> Arg:
        return new if arg == old else arg

    graph = graph.with_ops(op.transformed(swap) if old in op.nodes else op for op in graph.ops)
    hooked = [value for value in graph.values.values() if old in value.hooks]
    return graph.with_values(*(replace(value, hooks=tuple(map(swap, value.hooks))) for value in hooked))


def wrong_gradient(failure: Failure) -> int | None:
    """Which of a Function's returned gradients the message complains of."""
    found = re.search(r"invalid gradient at index (\d+)", failure.message)
    return int(found[1]) if found else None


def gradient_counts(failure: Failure) -> tuple[int, int] | None:
    """How many gradients a Function's backward must return, and how many it did, if they differ."""
    found = re.search(r"number of gradients \(expected (\d+), got (\d+)\)", failure.message)
    return (int(found[1]), int(found[2])) if found else None


def gradient_statements(source: str, name: str, index: int) -> list[ast.stmt]:
    """The assignments of the gradient that a Function's backward returns at `index`, then the `return`."""
    try:
        classes = [
            node
            for node in ast.walk(ast.parse(source))
            if isinstance(node, ast.ClassDef) and node.name == name
        ]
    except SyntaxError:
        return []
    methods = [
        node
        for it in classes
        for node in it.body
        if isinstance(node, ast.FunctionDef) and node.name == "backward"
    ]
    nodes = list(ast.walk(methods[-1])) if methods else []
    returns = [node for node in nodes if isinstance(node, ast.Return) and node.value is not None]
    if not returns:
        return []
    value = returns[-1].value
    returned = value.elts if isinstance(value, ast.Tuple) else [value]
    wanted = returned[index] if index < len(returned) else None
    assignments = [
        node
        for node in nodes
        if isinstance(node, ast.Assign)
        and isinstance(wanted, ast.Name)
        and any(isinstance(target, ast.Name) and target.id == wanted.id for target in node.targets)
        and not isinstance(node.value, ast.Constant)
    ]
    return [*assignments[::-1], returns[-1]]


def argument_index(op: Op, tensor_index: int) -> int:
    """Autograd counts only the tensors that a Function was given; backward returns one for every argument."""
    tensors = [index for index, arg in enumerate(op.args) if isinstance(arg, Ref)]
    return tensors[tensor_index] if tensor_index < len(tensors) else tensor_index


def statements_at_fault(graph: Graph, failure: Failure) -> frozenset[str]:
    """The user's lines that a lifted definition must keep as they are."""
    found = {place.text for place in failure.stack}
    found |= set(re.findall(r"^ +(\S.*)\n[ ~]*~ <--- HERE", failure.message, re.M))
    index = wrong_gradient(failure)
    if index is None:
        return frozenset(found)
    at = argument_index(graph.by_id[graph.fault], index)
    for definition in definitions_in(graph):
        for statement in gradient_statements(definition.source, definition.name, at)[:1]:
            found.add(ast.get_source_segment(definition.source, statement) or "")
    return frozenset(found)
