"""What one run of an edited copy shows."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from shapebisect.explain.suspicions import suspicions_in
from shapebisect.fix.copies import MORE_STEPS, Run
from shapebisect.model.edit import Edit
from shapebisect.model.failure import Failure, gist

_OF_CONFINEMENT = re.compile(
    r"PermissionError|Connection\w*Error|URLError|gaierror|\w*Offline\w*|LocalEntry\w+"
)


@dataclass(frozen=True)
class Verdict:
    kind: Literal["proved", "cut short", "fails later", "refuted"]
    ran: str
    """Completes "Your program ..."."""


def fails_alike(run: Run, failure: Failure) -> bool:
    ending = run.account.get("ending")
    if failure.kind == "suspicion":
        survey = run.survey()
        return survey is not None and any(it.line.code == failure.message for it in suspicions_in(survey, ()))
    if failure.kind == "nan":
        return ending in ("nan", "failed") or not run.account.get("finite", True)
    if failure.kind == "signal":
        return run.outcome.status == "signal"
    if failure.kind == "hang":
        return run.outcome.status == "timeout"
    errors = run.account.get("errors", ())
    return any(name == failure.error and gist(message) == gist(failure.message) for name, message in errors)


def verdict_on(run: Run, edits: Sequence[Edit], unedited: Run, failure: Failure) -> Verdict:
    account, ending = run.account, run.account.get("ending")
    steps, before = account.get("steps", 0), unedited.account.get("steps", 0)
    if ending == "failed":
        return _on_a_failure(run, unedited, failure)
    if failure.kind == "suspicion" and fails_alike(run, failure):
        return Verdict("refuted", "still shows it")
    if ending == "nan" or not account.get("finite", True):
        return Verdict("refuted", "gets a loss that is not finite")
    if ending is None and run.outcome.status != "timeout":
        return Verdict("refuted", "crashes")
    if steps and account.get("idle") and not account.get("trained"):
        return Verdict("refuted", "trains nothing")
    # A NaN changes every weight that it reaches, also one that has no gradient otherwise.
    if before and failure.kind != "nan" and account.get("trained", 0) < unedited.account.get("trained", 0):
        return Verdict("refuted", "trains fewer weights than before")
    if warning := _new_warning(run, edits, unedited):
        return Verdict("refuted", f"gets a new warning: {warning}")
    if ending == "end":
        return Verdict("proved", f"ran to its end, through {_counted(steps)}" if steps else "ran to its end")
    if steps >= before + MORE_STEPS:
        return Verdict("proved", f"ran for {_counted(steps - before)} past the failure, and was then stopped")
    return Verdict("cut short", f"made {_counted(steps)} before the time was up")


def _on_a_failure(run: Run, unedited: Run, failure: Failure) -> Verdict:
    errors, frames = run.account.get("errors", []), run.account.get("frames", [])
    is_as_far = run.account.get("steps", 0) == unedited.account.get("steps", 0)
    is_there = frames[:1] == unedited.account.get("frames", [])[:1]
    if is_as_far and is_there and errors[:1] == unedited.account.get("errors", [])[:1]:
        return Verdict("refuted", "fails as before")
    if any(_OF_CONFINEMENT.fullmatch(name) for name, _ in errors):
        return Verdict(
            "cut short", f"got past the failure, and then needed what a copy may not do ({errors[0][0]})"
        )
    where = f" at {frames[0][0]}:{frames[0][1]}" if frames else ""
    return Verdict("fails later", f"fails{where} with {errors[0][0]}")


def _new_warning(run: Run, edits: Sequence[Edit], unedited: Run) -> str:
    """Code that was never reached before may have warned all along, so a warning must be the edit's doing."""
    known = {(kind, message) for kind, message, _ in unedited.account.get("warnings", ())}
    lines = {line.strip() for edit in edits for line in edit.after.split("\n")}
    for kind, message, stack in run.account.get("warnings", ()):
        is_of_age = kind in ("DeprecationWarning", "FutureWarning")
        is_the_edits = "broadcasting" in message or (not is_of_age and not lines.isdisjoint(stack))
        if (kind, message) not in known and is_the_edits:
            return message.partition(". ")[0]
    return ""


def _counted(steps: int) -> str:
    return "1 step" if steps == 1 else f"{steps:,} steps"
