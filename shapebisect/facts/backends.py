"""`torch.compile` and its backends, in a graph or a source."""

import re
from dataclasses import replace

from shapebisect.model.graph import Graph, Op

BACKENDS = ("eager", "aot_eager", "inductor")
_COMPILES = re.compile(
    r"torch[._]compile|torch\.export|flex_attention|\b_(dynamo|inductor)\b"
    r"|(?<!\bre)\.compile\((\)|\w+=)|from torch import .*compile"
)


def compiles(source: str) -> bool:
    """Whether it may start one of torch's compilers, which take far longer than eager ops."""
    return bool(_COMPILES.search(source))


def backend_of(graph: Graph, op: Op) -> str | None:
    is_compile = op.role == "build" and graph.title(op) == "torch.compile"
    return str(op.keyword("backend", "inductor")) if is_compile else None


def with_backend(graph: Graph, op: Op, backend: str) -> Graph:
    kwargs = tuple(pair for pair in op.kwargs if pair[0] not in ("mode", "options"))
    return graph.with_op(replace(op, kwargs=kwargs).with_keyword("backend", backend))


def is_compiled(graph: Graph) -> bool:
    return any(backend_of(graph, op) for op in graph.ops)
