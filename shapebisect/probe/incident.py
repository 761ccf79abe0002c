"""A failure while it is still in the process: what the capture will say of it, and where to read more."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from .protocol import Facts, FailureEntry

if TYPE_CHECKING:
    from .frames import Frames
    from .tracer.records import Op, TracedValue


class Stop(BaseException):
    """Ends a run whose failure raises nothing. No `except Exception` catches it."""


@dataclass
class Incident:
    failure: FailureEntry
    frames: Frames
    error: BaseException | None = None
    facts: Facts = field(default_factory=Facts)
    goes_on: bool = False
    """The program has not ended over it, so describing it must leave no trace."""
    fault: Op | None = None
    """The op at fault, where the tracer itself saw the failure."""
    nan_in: TracedValue | None = None

    @classmethod
    def of(cls, kind: str, error: str, message: str, frames: Frames, phase: str = "python") -> Incident:
        return cls(FailureEntry(kind=kind, phase=phase, error=error, message=message), frames)

    @property
    def only_exits(self) -> bool:
        return self.failure["error"] == "SystemExit"

    @property
    def survived(self) -> bool:
        return self.facts.get("survived", False)
