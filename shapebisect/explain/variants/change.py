"""One change to a repro."""

from dataclasses import dataclass

from shapebisect.model.graph import Graph
from shapebisect.model.value import Value
from shapebisect.render.script import render

HIDES_THE_BUG = (
    "retain_graph",
    "check_nan",
    "check_trace",
    "fullgraph",
    "allow_unused",
    "equal_nan",
    "validate_args",
    "use_reentrant",
    "num_workers",
    "strict",
    "rtol",
    "atol",
)
"""Keywords that no variant adds or drops."""


@dataclass(frozen=True)
class Change:
    graph: Graph
    condition: str
    """Completes "Passes ..."."""
    aspect: str = ""
    """What it changes of `value`: `dtype`, `layout`, `size` and so on. For `keyword`, that is an op."""
    value: int | None = None
    keyword: str = ""


def name_in(graph: Graph, value: Value | int) -> str:
    """A tensor by the variable that holds it in the repro."""
    return f"`{render(graph).names.get(value if isinstance(value, int) else value.id, 'the tensor')}`"
