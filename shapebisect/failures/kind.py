"""What a kind of failure decides. The defaults are those of an ordinary exception."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import ClassVar, Literal, TypeAlias

from shapebisect.failures.slicing import failing_slices
from shapebisect.model.capture import Capture, Trace
from shapebisect.model.failure import gist
from shapebisect.model.graph import Graph
from shapebisect.model.outcome import Outcome, Program
from shapebisect.model.reasons import Reason
from shapebisect.model.suspicion import Suspicion
from shapebisect.probe.protocol import Rerun

WIDE_WINDOW = 200_000

Aspect = Literal["ops", "values", "sizes", "arguments", "least sizes", "rank", "plainness", "polish"]
"""What a pass changes of a graph."""
Run: TypeAlias = Callable[[Program], Outcome]


@dataclass(frozen=True)
class SecondRun:
    purpose: str
    """Completes "Running it again ..."."""
    rerun: Rerun


class Kind(ABC):
    """One failure, as its kind sees it."""

    about_values: ClassVar[bool] = False
    """A result is wrong, so any cut in the code that computes it would make it wrong in a new way."""
    only_own_numbers: ClassVar[bool] = False
    """An input may take only numbers that it held."""
    ends_abruptly: ClassVar[bool] = False
    """No `finally` runs after it."""
    longest_wait: ClassVar[float | None] = None
    """Set if a candidate shows the failure by not ending: after so many seconds, it counts."""
    source_is_risky: ClassVar[bool] = False
    """The source is not run while a second run of the script could still do instead."""

    def __init__(self, capture: Capture) -> None:
        self.capture, self.failure = capture, capture.failure

    @staticmethod
    @abstractmethod
    def claims(capture: Capture) -> bool: ...

    def resembles(self, outcome: Outcome) -> bool:
        """Whether a run ended like this. Enough for one program under two releases, which reword details."""
        return self.raises_its_type(outcome) and gist(outcome.message) == gist(self.failure.message)

    def matches(self, outcome: Outcome) -> bool:
        """Whether an edited program ended in this failure. Where it did so is the caller's to check."""
        return self.resembles(outcome)

    def raises_its_type(self, outcome: Outcome) -> bool:
        return outcome.status == "raised" and outcome.error == self.failure.error

    def shows_in(self, graph: Graph, outcome: Outcome, run: Run) -> bool:
        """Whether a graph that failed at the right op did so for the same reason. It may `run` controls."""
        return self.matches(outcome)

    def has_faded(self, outcome: Outcome) -> bool:
        """Whether a wrong result has become so nearly right that it may be rounding."""
        return False

    def ready_repros(self) -> Iterator[Program]:
        """Programs that need no reducing, if one of them fails in the same way."""
        yield from ()

    def starts(self, trace: Trace) -> Iterator[Graph]:
        """The slices of the trace that may fail as the script did, smallest first."""
        return failing_slices(trace, self.failure.message)

    def spared(self) -> set[Aspect]:
        """What no pass may change."""
        return set()

    def second_run(self, crash_tick: int) -> SecondRun | None:
        """A run of the script that would record what the last did not, once no start has failed."""
        trace = self.capture.trace
        if trace is None or trace.raiser is None or trace.from_statement:
            return None
        if trace.overflowed and trace.fault is None:
            return SecondRun(
                "with a wider window, since the cause lies further back", Rerun(window=WIDE_WINDOW)
            )
        purpose = (
            "to record the last steps in full" if trace.dozed else "to keep the values of the failing step"
        )
        return SecondRun(purpose, Rerun(focus=self.failure.step or 1))

    def recurs_in(self, again: Capture) -> bool:
        """Whether a second run of the script failed as the first did."""
        return again.failure.kind == self.failure.kind

    def own_explanation(self) -> list[Suspicion]:
        """The suspicions that explain it, if it is they and no diagnosis that do."""
        return []

    def why_no_repro(self) -> Reason | None:
        """Set if there is no point in looking for one."""
        return None

    def why_not_source(self) -> Reason | None:
        """Set if reducing the source could not show this failure."""
        return None
