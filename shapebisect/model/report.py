"""Everything that is known of a failure at the end."""

from dataclasses import dataclass
from typing import Literal

from shapebisect.model.edit import Edit, Evidence, Trail
from shapebisect.model.failure import Failure, Place
from shapebisect.model.fix import Fix
from shapebisect.model.outcome import Program

Status = Literal["reduced", "partial", "unreduced", "passed"]


@dataclass(frozen=True)
class Line:
    place: Place
    why: str
    code: str = ""
    """That of the diagnosis which names it."""
    evidence: Evidence = "observed"
    edit: Edit | None = None


@dataclass(frozen=True)
class Blame:
    party: str = "unclear"
    """`user`, `torch`, `unclear`, or the import name of a package."""
    reason: str = ""

    @property
    def is_library(self) -> bool:
        return self.party not in ("user", "unclear")


@dataclass(frozen=True)
class Variant:
    """A change to the repro that ran and passed."""

    program: Program
    condition: str
    """Completes "Passes ...": "when goal is float32"."""


@dataclass(frozen=True)
class Stats:
    script_runs: int = 0
    candidates: int = 0
    """All candidates, those run to explain the failure included."""
    seconds: float = 0.0
    explaining: int = 0
    ops_recorded: int = 0
    ops_left: int = 0


@dataclass(frozen=True)
class Report:
    status: Status
    failure: Failure | None = None
    reason: str = ""
    """Why the status is `partial` or `unreduced`."""
    repro: Program | None = None
    repro_traceback: str = ""
    """What the repro printed in a fresh interpreter; empty until it has been verified."""
    native_backtrace: str = ""
    passing: Variant | None = None
    blame: Blame = Blame()
    code: str = ""
    """That of the leading diagnosis."""
    lines: tuple[Line, ...] = ()
    proposals: tuple[Line, ...] = ()
    """Every line for which there is an edit, best first. A line with several edits comes several times."""
    suspicions: tuple[Line, ...] = ()
    """What looks wrong in the run, whether or not it has to do with a failure."""
    trail: Trail | None = None
    fix: Fix | None = None
    """None unless edits were to be tried on a copy."""
    findings: tuple[str, ...] = ()
    op: str = ""
    """The op at fault, as a maintainer would search for it: `torch.nn.HuberLoss`."""
    compiled: bool = False
    """The repro needs `torch.compile`."""
    holds_user_data: bool = False
    holds_user_source: bool = False
    stats: Stats = Stats()
