"""What came of running the repro on one version."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum
from pathlib import Path

from shapebisect.model.failure import Failure, gist, headline
from shapebisect.model.outcome import Outcome, Program
from shapebisect.report.markdown import one_line
from shapebisect.target.environment import start_environment
from shapebisect.target.run.fresh import run_fresh
from shapebisect.versions.subject import same_failure

# The repro could not start here: that is a fact about the environment, and never the failure sought.
_CANNOT_START = re.compile(
    r"(?:ImportError|ModuleNotFoundError|SyntaxError|IndentationError)\b|AttributeError: module '"
)


class Verdict(Enum):
    SAME = "same failure"
    PASSES = "passes"
    OTHER = "another error"
    NOT_INSTALLED = "could not install"


@dataclass(frozen=True)
class Row:
    torch: str
    python: str
    outcome: Outcome | None
    """None when it could not be installed."""
    problem: str = ""

    def verdict(self, failure: Failure | None) -> Verdict:
        if self.outcome is None:
            return Verdict.NOT_INSTALLED
        if self.outcome.status == "passed":
            return Verdict.PASSES
        return Verdict.SAME if failure and same_failure(failure, self.outcome) else Verdict.OTHER

    @property
    def detail(self) -> str:
        return describe(self.outcome) if self.outcome else self.problem


def describe(outcome: Outcome) -> str:
    text = {
        "passed": "",
        "raised": ": ".join(filter(None, [outcome.error, headline(outcome.message)])),
        "signal": f"killed by {outcome.error}",
        "timeout": f"still running after {outcome.seconds:.0f} s",
        "exited": f"exit status {outcome.error}",
    }
    return one_line(text[outcome.status])


def try_on(python: Path, program: Program, timeout: float) -> Row:
    pending = start_environment(python, import_torch=False)
    try:
        outcome = run_fresh(python, program, timeout)
        environment = pending.wait()
    finally:
        pending.cancel()
    listed = next((package.version for package in environment.packages if package.name == "torch"), "none")
    version = (environment.system.python or "unknown").partition(" ")[0]
    return Row(environment.torch.version or listed, version, outcome)


def commonest_failure(rows: Sequence[Row]) -> Failure | None:
    """What "the same failure" means for a script: the one that most rows show, else the first."""
    failures = {}
    counts: Counter[tuple[str, str]] = Counter()
    for outcome in (row.outcome for row in rows if row.outcome):
        if outcome.status in ("raised", "signal") and not _CANNOT_START.match(describe(outcome)):
            key = (outcome.error, gist(outcome.message))
            counts[key] += 1
            failures[key] = Failure(
                "signal" if outcome.status == "signal" else "exception",
                "python",
                outcome.error,
                outcome.message,
            )
    return failures[counts.most_common(1)[0][0]] if counts else None
