"""Turns what was found into a report."""

from dataclasses import replace

from shapebisect.explain import Case, explained
from shapebisect.explain.suspicions.explanation import explained_by
from shapebisect.facts.definitions import definitions_in
from shapebisect.failures import kind_of
from shapebisect.model.defects import contained
from shapebisect.model.report import Report
from shapebisect.pipeline.job import Found, Job
from shapebisect.pipeline.search import trials_for
from shapebisect.reduce.trials import Budget, Trials
from shapebisect.report.reasons import worded

EXPLAINING_SECONDS = 20.0
"""What explaining may take even when the budget is spent."""


def trials_for_explaining(job: Job, found: Found) -> Trials:
    seconds = max(job.trials.budget.left, min(EXPLAINING_SECONDS, job.options.budget))
    return replace(trials_for(job, found.capture), budget=Budget(seconds))


def explain(job: Job, found: Found, trials: Trials | None) -> Report:
    """Without `trials`, only what was recorded is used."""
    report, repro = _unexplained(found), found.repro
    case = Case(found.capture)
    if repro is not None:
        case = replace(case, reduced=repro.graph, kept_lines=repro.lines, control=repro.control)
    project = None if job.launch.kind == "capture" else job.launch.cwd
    with contained("explaining"):
        if suspicions := kind_of(found.capture).own_explanation():
            report = explained_by(suspicions, report, case, trials)
        else:
            report = explained(report, replace(case, project=project), trials)
    return replace(report, findings=(*report.findings, *map(worded, found.remarks)))


def _unexplained(found: Found) -> Report:
    failure, repro = found.capture.failure, found.repro
    if repro is None:
        return Report("unreduced", failure, worded(found.reason))
    return Report(
        "partial" if found.reason else "reduced",
        failure,
        worded(found.reason),
        repro.program,
        compiled="torch.compile(" in repro.program.source,
        holds_user_data=repro.holds_user_data,
        holds_user_source=bool(definitions_in(repro.graph) if repro.graph else repro.lines),
    )
