from collections.abc import Iterator

from shapebisect.explain.case import Case
from shapebisect.explain.diagnosis import Diagnosis, Mention, cause
from shapebisect.explain.searched import searched
from shapebisect.model.capture import RECOMPUTING
from shapebisect.model.graph import Graph, Op
from shapebisect.model.report import Blame


@cause("recompute-differs")
def recompute_differs(case: Case) -> Iterator[Diagnosis]:
    """A checkpointed function does other work when backward runs it again.

    Example:
        from torch.utils.checkpoint import checkpoint
        cache = {}
        def block(x):
            keys = torch.cat([cache["keys"], x]) if cache else x
            cache["keys"] = keys * 2
            return keys.sin()
        checkpoint(block, torch.ones(2, requires_grad=True), use_reentrant=False).sum().backward()

    Silent on:
        from torch.utils.checkpoint import checkpoint
        checkpoint(torch.sin, torch.ones(2, requires_grad=True), use_reentrant=False).backward()
    """
    if case.failure.error != "CheckpointError":
        return
    lines = _where_they_part(case.trace.graph, case.trace.recomputing)
    party = "user" if lines else "unclear"
    yield from searched(
        case, Blame(party, "the checkpointed function does other work when it is run again"), first=lines
    )


def _where_they_part(graph: Graph, scope: int | None) -> list[Mention]:
    first = [op for op in graph.ops if op.scope == scope]
    again = [op for op in graph.ops if op.scope == RECOMPUTING]
    if not first:
        return []
    starts = [at for at, op in enumerate(again) if _is_like(op, first[0])]
    again = again[max(starts, default=0) :]
    for op in again:
        for maker in (graph.makers[it] for it in op.inputs if it in graph.makers):
            if maker.scope == scope:
                return [
                    Mention(
                        maker.place, "the first run of the checkpointed function keeps this tensor as state"
                    ),
                    Mention(op.place, "its recompute in backward reads that state, and so does other work"),
                ]
    for before, after in zip(first, again, strict=False):
        shapes = [[value.shape for value in graph.tensors(op.outputs)] for op in (before, after)]
        if before.place != after.place or (after.outputs and shapes[0] != shapes[1]):
            return [
                Mention(after.place, "from here on, the recompute in backward differs from the first run")
            ]
    return []


def _is_like(op: Op, other: Op) -> bool:
    return (op.place, op.name, op.callee) == (other.place, other.name, other.callee)
