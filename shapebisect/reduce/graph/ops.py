"""Passes that remove ops: by feeding their users an input of theirs, or a fresh one."""

from collections.abc import Sequence

from shapebisect.facts.comparison import one_sided
from shapebisect.model.argument import refs
from shapebisect.model.graph import Graph, Op
from shapebisect.model.value import Value
from shapebisect.reduce.problem import Problem


def removable(graph: Graph) -> list[int]:
    spared = graph.kept | one_sided(graph)
    return [op.id for op in graph.ops if op.id not in spared and op.role != "build"]


def bypass_ops(problem: Problem[Graph]) -> None:
    problem.drop_chunks(removable, bypassed)


def cut_ops(problem: Problem[Graph]) -> None:
    problem.drop_chunks(removable, cut)


def cut(graph: Graph, ids: Sequence[int]) -> Graph | None:
    gone = [graph.by_id[it] for it in ids]
    # What an in-place op leaves is the tensor that it was given.
    graph = graph.rewired({op.outputs[0]: op.writes[0] for op in gone if op.writes and op.outputs})
    return _without(graph, gone)


def bypassed(graph: Graph, ids: Sequence[int]) -> Graph | None:
    gone = [graph.by_id[it] for it in ids]
    sources = {
        output.id: source.id
        for op in gone
        for output in graph.tensors(op.outputs)
        if (source := _stand_in(graph, op, output)) is not None
    }
    return _without(graph.rewired(sources), gone)


def _without(graph: Graph, gone: list[Op]) -> Graph | None:
    scopes = {op.body.scope for op in gone if op.body}
    ids = {op.id for op in gone} | {
        op.id for op in graph.ops if op.scope in scopes and op.id not in graph.kept
    }
    smaller = graph.only(graph.by_id.keys() - ids).pruned()
    return None if any(value.shape is None for value in smaller.inputs) else smaller


def _stand_in(graph: Graph, op: Op, output: Value) -> Value | None:
    """The input that is most like the output, and that keeps it tied to the ops that must stay."""

    def likeness(value: Value) -> tuple[bool, ...]:
        maker = graph.makers.get(value.id)
        ancestors = [graph.by_id[it] for it in graph.ancestors([maker])] if maker else []
        return (
            value.id in op.writes,
            any(it.id in graph.kept for it in ancestors),
            value.requires_grad == output.requires_grad,
            any(
                graph.makers[it].body is not None
                for other in ancestors
                for it in other.inputs
                if it in graph.makers
            ),
            value.dtype == output.dtype,
            value.shape == output.shape,
        )

    returned = refs(op.body.result) if op.body else []
    candidates = graph.tensors(it for it in op.inputs if it not in returned)
    return candidates[0] if len(candidates) == 1 else max(candidates, key=likeness, default=None)
