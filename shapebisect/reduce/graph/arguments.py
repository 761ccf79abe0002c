"""Passes that give ops fewer or simpler arguments."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from shapebisect.facts.comparison import one_sided
from shapebisect.model.argument import Arg, Call, Ref, Seq, refs
from shapebisect.model.editing import without_keywords
from shapebisect.model.graph import Graph, Op
from shapebisect.reduce.problem import Problem

_STATED = {"use_reentrant", "num_workers", "batch_size"}
"""Leaving these out warns, or changes what the repro is about."""


def _editable(graph: Graph) -> list[Op]:
    spared = one_sided(graph)
    return [op for op in graph.ops if op.id not in spared and op.role != "check"]


def _keywords(graph: Graph) -> list[tuple[int, str]]:
    fixed = (graph.contrast.subject, graph.contrast.name) if graph.contrast else None
    found = [(op.id, key) for op in _editable(graph) for key, _ in op.kwargs if key not in _STATED]
    return [keyword for keyword in found if keyword != fixed]


def drop_keyword_arguments(problem: Problem[Graph]) -> None:
    """Let each keyword argument fall back to its default."""
    problem.drop_chunks(_keywords, without_keywords)


def drop_positional_arguments(problem: Problem[Graph]) -> None:
    def edits(graph: Graph, number: int) -> Iterator[Graph]:
        op = graph.by_id.get(number)
        # With a tensor missing, the call would be another call, or fail in the same words for a new reason.
        if (
            op is not None
            and len(op.args) > 1
            and (op.role in ("layer", "backward") or not refs(op.args[-1]))
        ):
            yield graph.with_op(replace(op, args=op.args[:-1])).pruned()

    graph = problem.best
    calls = [op for op in _editable(graph) if op.form in ("call", "method", "assert") and op.role != "build"]
    problem.sweep([op.id for op in calls if op.id not in graph.pinned], edits)


def _is_collection(arg: Arg) -> bool:
    if not isinstance(arg, Seq) or len(arg.items) < 2 or arg.kind == "slice":
        return False
    return arg.kind == "dict" or len(arg.items) > 5 or all(isinstance(item, Ref) for item in arg.items)


def drop_elements(problem: Problem[Graph]) -> None:
    """Shorten lists of tensors, long lists and dicts."""

    def collections(graph: Graph, number: int) -> list[Seq]:
        nodes = graph.by_id[number].nodes if number in graph.by_id else ()
        return [node for node in nodes if isinstance(node, Seq) and _is_collection(node)]

    for op in _editable(problem.best):
        for at in reversed(range(len(collections(problem.best, op.id)))):

            def elements(graph: Graph, number: int = op.id, at: int = at) -> range:
                found = collections(graph, number)
                return range(len(found[at].items) if at < len(found) else 0)

            def without(graph: Graph, gone: Sequence[int], number: int = op.id, at: int = at) -> Graph | None:
                seq = collections(graph, number)[at]
                shorter = Seq(
                    seq.kind, tuple(item for index, item in enumerate(seq.items) if index not in gone)
                )
                changed = graph.by_id[number].transformed(lambda arg: shorter if arg == seq else arg)
                return graph.with_op(changed).pruned() if shorter.items else None

            problem.drop_chunks(elements, without)


def simplify_scalars(problem: Problem[Graph]) -> None:
    """Turn long numbers, and operands that need not be tensors, into short ones."""

    def edits(graph: Graph, number: int) -> Iterator[Graph]:
        op = graph.by_id.get(number)
        if op is None:
            return
        for plain in (1.0, 0.5):
            long = [node for node in op.nodes if type(node) is float and len(repr(node)) > 5]
            yield graph.with_op(op.transformed(lambda arg, it=plain, long=long: it if arg in long else arg))  # type: ignore[misc]
        if (
            op.form in ("operator", "setitem")
            and op.writes
            and op.args[-1] in [Ref(it.id) for it in graph.inputs]
        ):
            yield graph.with_op(replace(op, args=(*op.args[:-1], 1))).pruned()

    problem.sweep([op.id for op in _editable(problem.best) if not isinstance(op.callee, Call)], edits)
