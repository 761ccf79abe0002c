"""Something that looks wrong in a run, though it raises nothing."""

from collections.abc import Callable
from dataclasses import dataclass

from shapebisect.model.graph import Graph
from shapebisect.model.report import Line

EVERY_CODE = "all"


@dataclass(frozen=True)
class Cure:
    """A change after which a demonstration's assertion holds. If it does not, the repro has drifted."""

    apply: Callable[[Graph], Graph]
    condition: str
    """Completes "Passes ..."."""


@dataclass(frozen=True)
class Demonstration:
    """The ops at fault, and then an assertion that they break."""

    graph: Graph
    cure: Cure | None = None
    """Without one, the fact lies in the numbers, and it is the ops that are reduced."""


@dataclass(frozen=True)
class Suspicion:
    line: Line
    step: int
    demonstrate: Callable[[], Demonstration] | None
    """None if the ops at fault were not recorded."""
    changes_results: bool = True
    """One that only wastes time or memory cannot explain a poor loss."""


@dataclass(frozen=True)
class Checks:
    """Which suspicions and warnings are failures, and which suspicions are not wanted at all."""

    fail_on: tuple[str, ...] = ()
    fail_on_warning: tuple[str, ...] = ()
    ignore: tuple[str, ...] = ()

    def fails_on(self, code: str) -> bool:
        return code in self.fail_on or EVERY_CODE in self.fail_on
