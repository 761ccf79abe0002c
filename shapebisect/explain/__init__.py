"""Finds the cause of a failure: the lines to look at, whose bug it is, and what passes."""

import contextlib
from collections.abc import Iterable
from dataclasses import replace

from shapebisect.explain.case import Case
from shapebisect.explain.diagnosis import TURNS, Cause, Diagnosis, all_causes
from shapebisect.explain.mentions import where_it_fails
from shapebisect.explain.notes import notes_on
from shapebisect.explain.rank import lines_of, proposals_of, ranked
from shapebisect.model.defects import contained
from shapebisect.model.report import Line, Report
from shapebisect.reduce.trials import OutOfTime, Trials

__all__ = ["Case", "diagnoses_of", "explained"]


def explained(report: Report, case: Case, trials: Trials | None) -> Report:
    """The report with its explanation. Without `trials`, only what was recorded is used."""
    case = replace(case, repro=report.repro, trials=trials, is_minimal=report.status == "reduced")
    diagnoses = diagnoses_of(case)
    if not diagnoses:
        return report
    leading = diagnoses[0]
    passes = [f"Passes {leading.passing.condition}."] if leading.passing else []
    return replace(
        report,
        code=leading.code,
        passing=leading.passing,
        blame=leading.blame,
        lines=lines_of(diagnoses, _last_line(case, leading)),
        proposals=proposals_of(diagnoses),
        trail=leading.trail,
        findings=(*leading.findings, *notes_on(case), *passes),
        op=case.graph.title(case.fault) if case.fault else "",
    )


def diagnoses_of(case: Case) -> list[Diagnosis]:
    """Best first."""
    for turn in TURNS:
        if found := _ask((it for it in all_causes() if it.turn == turn), case):
            return ranked(found)
    return []


def _ask(causes: Iterable[Cause], case: Case) -> list[Diagnosis]:
    found: list[Diagnosis] = []
    for cause in causes:
        with contained("explaining"), contextlib.suppress(OutOfTime):
            found.extend(cause.diagnose(case))
    return found


def _last_line(case: Case, leading: Diagnosis) -> list[Line]:
    """Where it fails, unless that is only a call of `backward`, or only echoes another process."""
    if any(it.turn == "decisive" and it.code == leading.code for it in all_causes()):
        return []
    at, says = where_it_fails(case)
    at_backward = case.failure.phase == "backward" and (case.fault is None or case.fault.role == "backward")
    if at is None or (at_backward and leading.at) or case.failure.lost_a_peer:
        return []
    return [Line(at, says, leading.code)]
