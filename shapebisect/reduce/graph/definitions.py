"""Lifts the user's own classes and functions into a graph, and prunes them."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from shapebisect.facts.definitions import definitions_in, redefined
from shapebisect.model.argument import Opaque
from shapebisect.model.graph import Graph
from shapebisect.reduce.problem import Problem


def lifted(graph: Graph, sources: Mapping[str, str]) -> Graph:
    for definition in definitions_in(graph):
        if not definition.source:
            from shapebisect.syntax.lift import lift  # libcst takes a while to import, and is seldom needed

            source = lift(sources, definition.file, definition.line, definition.name)
            graph = redefined(
                graph, definition, replace(definition, source=source) if source else Opaque("function")
            )
    return graph


def prune_definitions(problem: Problem[Graph], keep: frozenset[str]) -> None:
    if not definitions_in(problem.best):
        return
    from shapebisect.syntax.definitions import smaller_definitions, without_parameter

    def edits(graph: Graph) -> Iterator[Graph]:
        for definition in definitions_in(graph):
            calls = [op for op in graph.ops if op.role == "function" and definition in op.nodes]
            for at in reversed(range(len(calls[0].args) if calls else 0)):
                if source := without_parameter(definition.source, at):
                    shorter = graph.with_ops(
                        replace(op, args=op.args[:at] + op.args[at + 1 :]) if op in calls else op
                        for op in graph.ops
                    )
                    yield redefined(shorter, definition, replace(definition, source=source)).pruned()
            for source in smaller_definitions(definition.source, keep):
                yield redefined(graph, definition, replace(definition, source=source))

    while problem.first(edits(problem.best)):
        pass
