from collections.abc import Iterator

from shapebisect.explain.case import Case
from shapebisect.explain.diagnosis import Diagnosis, cause
from shapebisect.explain.mentions import what_the_variant_changes
from shapebisect.explain.searched import searched
from shapebisect.explain.variants import search
from shapebisect.facts.sizes import TINY
from shapebisect.model.graph import Graph
from shapebisect.model.report import Blame
from shapebisect.model.value import CONTIGUOUS


@cause("sides-differ", turn="fallback")
def sides_differ(case: Case) -> Iterator[Diagnosis]:
    """Two results that should agree differ, and no one setting explains it.

    Example:
        x = torch.randn(6, 9)
        assert torch.allclose((x - x.mean()).square().mean(), x.var())

    Silent on:
        assert torch.ones(3).sum() < 1
    """
    if case.failure.kind != "mismatch":
        return
    if case.reduced is not None and case.failure.error != "GradcheckError" and _is_plain(case.reduced):
        blame = Blame(
            "user", "the two sides differ even on tiny, plain inputs, so they are different formulas"
        )
    else:
        blame = Blame("unclear", "nothing shows which of the two sides is the wrong one")
    found = search(case)
    yield from searched(case, blame, found, list(what_the_variant_changes(case, found)))


def _is_plain(graph: Graph) -> bool:
    ordinary = ("float32", "float64", "int64", "bool")
    tensors = all(
        it.dtype in ordinary and it.layout == CONTIGUOUS and max((*(it.shape or ()), 0)) <= TINY
        for it in graph.inputs
    )
    # A derivative is PyTorch's formula, and not the user's.
    return tensors and not any(
        op.role in ("wrapped", "backward") or op.body or op.regions for op in graph.ops
    )
