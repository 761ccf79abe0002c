"""What a recorded run left behind."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from shapebisect.model.failure import Failure, Place
from shapebisect.model.graph import Graph, Op
from shapebisect.model.memory import Memory
from shapebisect.model.rank import Rank, RankState
from shapebisect.model.survey import Survey
from shapebisect.model.suspicion import Suspicion
from shapebisect.model.value import Batch, Shape
from shapebisect.model.variables import Variables

RECOMPUTING = -1
"""The scope of the ops that a checkpoint ran again in backward."""


@dataclass(frozen=True)
class Missing:
    """A key, attribute or name that does not exist."""

    kind: str
    wanted: str
    nearest: str
    present: tuple[str, ...]


@dataclass(frozen=True)
class EarlierCall:
    """A run of the faulty op's line that passed."""

    step: int
    stack: tuple[Place, ...]
    shapes: tuple[Shape, ...]


@dataclass(frozen=True)
class Trace:
    graph: Graph
    raiser: Op | None = None
    fault: Op | None = None
    origin: Op | None = None
    """For a NaN: the op that made the infinity that it came of."""
    nan_input: int | None = None
    """For a NaN that no op made: the value that brought it in."""
    earlier: tuple[EarlierCall, ...] = ()
    losses: tuple[tuple[int, float], ...] = ()
    fetching: Batch | None = None
    item: int | None = None
    item_forms: tuple[str, ...] = ()
    """When collation failed: the types that each item is made of, such as `(Tensor, int)`."""
    in_backward: tuple[Place, ...] = ()
    """The user's frames that ran inside the failing backward."""
    recomputing: int | None = None
    """The scope of the checkpointed function that was last run again."""
    largest: tuple[tuple[int, int], ...] = ()
    """On running out of memory: the largest live values, with their bytes."""
    memory: Memory | None = None
    state_left_behind: tuple[str, str, str] | None = None
    """For an optimizer that failed: an entry of its state, its device, and its parameter's other one."""
    blocking: bool = False
    """CUDA kernels were launched one at a time, so an error surfaced at the op that caused it."""
    eager_error: tuple[str, str] | None = None
    """How a compiled function fails when it is not compiled."""
    from_statement: bool = False
    recorded: int = 0
    dropped: tuple[int, str] = (0, "")
    """How often the recorder's own work failed, and its first error."""
    dozed: bool = False
    overflowed: bool = False
    survey: Survey = field(default_factory=Survey)
    variables: Variables = field(default_factory=Variables)

    @property
    def divergence(self) -> tuple[tuple[int, float], tuple[int, float]] | None:
        """The step and size of the smallest recent loss and of the last, if it grew a millionfold between."""
        losses = [(step, abs(loss)) for step, loss in self.losses if math.isfinite(loss) and loss]
        least = min(losses, key=lambda pair: pair[1], default=None)
        return (least, losses[-1]) if least and losses[-1][1] > 1e6 * max(least[1], 1) else None


@dataclass(frozen=True)
class Capture:
    failure: Failure
    trace: Trace | None = None
    untraced: str = ""
    """Why there is no trace."""
    own_error: str = ""
    """Set if the recorder's own code raised the failure: the exception, and where."""
    missing: Missing | None = None
    error: tuple[float, float] | None = None
    """From `--compare`: the greatest error against float64, and the size of the right result."""
    entry: str = ""
    sources: Mapping[str, str] = field(default_factory=dict)
    roots: tuple[str, ...] = ()
    torch: Mapping[str, Any] | None = None
    environment: Mapping[str, Any] | None = None
    time: float = 0.0
    suspicions: tuple[Suspicion, ...] = ()
    """They come of the run's survey, and are in no capture file."""
    rank: Rank | None = None
    peers: tuple[RankState, ...] = ()
    """The job's other ranks, when this is the one that failed first."""
