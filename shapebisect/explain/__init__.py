"""Finds the cause of a failure: the lines to look at, whose bug it is, and what passes."""

import contextlib
from collections.abc import Callable, Iterable
from dataclasses import replace

from shapebisect.explain.case import Case
from shapebisect.explain.diagnosis import Cause, Diagnosis, all_causes
from shapebisect.explain.rank import lines_of, proposals_of, ranked
from shapebisect.model.report import Report
from shapebisect.reduce.trials import OutOfTime, Trials

__all__ = ["Case", "diagnoses_of", "explained"]

Guard = Callable[[], contextlib.AbstractContextManager[object]]
"""Entered around each cause, so that the caller can keep a bug in one from costing the others."""


def explained(
    report: Report, case: Case, trials: Trials | None, guard: Guard = contextlib.nullcontext
) -> Report:
    """The report with its explanation. Without `trials`, only what was recorded is used."""
    case = replace(case, repro=report.repro, trials=trials)
    diagnoses = diagnoses_of(case, guard)
    if not diagnoses:
        return report
    leading = diagnoses[0]
    return replace(
        report,
        passing=leading.passing,
        blame=leading.blame,
        lines=lines_of(diagnoses),
        proposals=proposals_of(diagnoses),
        trail=leading.trail,
        findings=leading.findings,
        op=case.graph.title(case.fault) if case.fault else "",
    )


def diagnoses_of(case: Case, guard: Guard = contextlib.nullcontext) -> list[Diagnosis]:
    """Best first."""
    causes = all_causes()
    found = _ask((it for it in causes if not it.fallback), case, guard)
    return ranked(found or _ask((it for it in causes if it.fallback), case, guard))


def _ask(causes: Iterable[Cause], case: Case, guard: Guard) -> list[Diagnosis]:
    found = []
    for cause in causes:
        with guard(), contextlib.suppress(OutOfTime):
            for diagnosis in cause.diagnose(case):
                found.append(diagnosis)
    return found
