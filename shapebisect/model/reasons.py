"""Why there is no repro, why it is not smaller, and what else befell the search. `report/` words them."""

from dataclasses import dataclass
from enum import Enum, auto
from typing import TypeAlias


class Event(Enum):
    """A reason that needs no details."""

    INTERRUPTED = auto()
    INTERRUPTED_UNVERIFIED = auto()
    NO_EXCEPTION = auto()
    LOST_A_PEER = auto()
    SECOND_RUN_DIFFERS = auto()
    WINDOW_WIDENED = auto()
    CAPTURED_SOURCE_NOT_RUN = auto()
    CANNOT_CONFINE = auto()
    PASSES_UNRECORDED = auto()
    NEEDS_THE_PROJECT = auto()
    ONLY_DEAD_CODE_REMOVED = auto()
    SMALLER_ONLY_WHEN_WARM = auto()
    ONLY_WHEN_WARM = auto()
    STOPPED_BY_A_DEFECT = auto()


@dataclass(frozen=True)
class Inherent:
    """Something about this failure itself, in the words of its kind or of the probe."""

    words: str


@dataclass(frozen=True)
class NothingFailsAlone:
    untraced: str
    """Why no slice of ops could be tried, if none was."""


@dataclass(frozen=True)
class BudgetSpent:
    seconds: float


@dataclass(frozen=True)
class SourceTooLong:
    most_lines: int


class Refusal(Enum):
    ONLY_A_CAPTURE = auto()
    TOO_MANY_RUNS = auto()
    IT_WRITES = auto()


@dataclass(frozen=True)
class RunRefused:
    purpose: str
    refusal: Refusal
    written: tuple[str, ...] = ()


@dataclass(frozen=True)
class Flaky:
    failures: int
    runs: int


@dataclass(frozen=True)
class PassedAtFirst:
    times: int


@dataclass(frozen=True)
class NotAsShown:
    """The error that a pasted text shows, and that its run did not give."""

    error: str
    message: str


@dataclass(frozen=True)
class SurfacedLate:
    """A device's error was traced to an earlier op, which raises this on the CPU."""

    error: str
    message: str


@dataclass(frozen=True)
class Passed:
    runs: int
    compared_steps: int
    compared: int = 0
    skipped: int = 0
    """How many ops and updates `--compare` checked, and how many it could not."""


@dataclass(frozen=True)
class Defect:
    """A bug of shapebisect's own."""

    doing: str
    where: str


Reason: TypeAlias = (
    Event
    | Inherent
    | NothingFailsAlone
    | BudgetSpent
    | SourceTooLong
    | RunRefused
    | Flaky
    | PassedAtFirst
    | NotAsShown
    | SurfacedLate
    | Passed
    | Defect
)
