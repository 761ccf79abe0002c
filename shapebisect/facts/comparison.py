"""The two sides of a script's own check, when they are computed by different ops."""

from shapebisect.model.argument import Ref, Seq, paths, refs
from shapebisect.model.graph import Graph, Op


def compared(graph: Graph, check: Op) -> list[tuple[int, int]]:
    """The pairs of values that a check holds against each other."""
    op: Op | None = check
    while op is not None:
        given = [arg for arg in op.operands if isinstance(arg, Ref | Seq) and graph.tensors(refs(arg))]
        if len(given) >= 2:
            right = {path: value for value, path in paths(given[1])}
            return [(value, right[path]) for value, path in paths(given[0]) if path in right]
        op = graph.makers.get(op.inputs[0]) if op.inputs else None
    return []


def side_of(graph: Graph, values: list[int]) -> set[int]:
    """The ops that go into these values, those that changed them in place included."""
    side = graph.ancestors(graph.makers[it] for it in values if it in graph.makers)
    storages = {graph.values[it].storage for it in values}
    storages |= {value.storage for it in side for value in graph.reads(graph.by_id[it])}
    changers = [
        op
        for op in graph.ops
        if any(
            it.storage in storages
            for it in (graph.reads(op) if op.role == "step" else graph.tensors(op.writes))
        )
    ]
    return side | graph.ancestors(changers)


def _sides(graph: Graph) -> tuple[set[int], set[int]] | None:
    check = graph.by_id[graph.raiser]
    compares = (
        check.role == "check" and check.name != "not" and graph.contrast is None
    )  # not the check for NaN
    pairs = compared(graph, check) if compares else []
    if not pairs:
        return None
    return side_of(graph, [left for left, _ in pairs]), side_of(graph, [right for _, right in pairs])


def one_sided(graph: Graph) -> set[int]:
    """The ops that no pass may remove, or the sides would differ for a new reason."""
    sides = _sides(graph)
    return graph.by_id.keys() - (sides[0] & sides[1]) if sides else set()


def shared_inputs(graph: Graph) -> set[int] | None:
    """The inputs and weights that both sides read; None if the graph is no such check."""
    sides = _sides(graph)
    if sides is None:
        return None
    left, right = (_read_by(graph, side, index) for index, side in enumerate(sides))
    return left & right


def _read_by(graph: Graph, side: set[int], index: int) -> set[int]:
    read = {value.id for it in side for value in graph.reads(graph.by_id[it])}
    return (read | {pair[index] for pair in compared(graph, graph.by_id[graph.raiser])}) - graph.makers.keys()


def shares_its_inputs(graph: Graph) -> bool:
    """Whether the sides share an input, and nothing made up feeds just one of them."""
    shared = shared_inputs(graph)
    sides = _sides(graph)
    if shared is None or sides is None or not (shared or sides[0] & sides[1]):
        return False
    unknown = {value.id for value in graph.inputs if value.fill.kind in ("rand", "randn")}
    weights = {
        part for value in graph.values.values() for part in value.parts if graph.values[part].requires_grad
    }
    return unknown | weights <= shared
