"""Finds the lines to look at, the nearest passing variant, and whose bug it is."""

from dataclasses import replace

from shapebisect.explain.blame import blame_for
from shapebisect.explain.evidence import Evidence
from shapebisect.explain.experiments import experiment
from shapebisect.explain.findings import findings_of
from shapebisect.explain.lines import lines_of
from shapebisect.model.report import Report
from shapebisect.reduce.trials import Trials

__all__ = ["Evidence", "explained"]


def explained(report: Report, evidence: Evidence, trials: Trials | None) -> Report:
    """The report with its explanation. Without `trials`, only what was recorded is used."""
    results = experiment(evidence, report.repro, trials) if trials and report.repro else None
    if results is not None:
        evidence = replace(evidence, cure=results.cure, edited=results.edited)
    blame = blame_for(evidence)
    return replace(
        report,
        passing=results.passing if results else None,
        blame=blame,
        lines=lines_of(evidence, blame),
        findings=(*findings_of(evidence), *(results.findings if results else ())),
        op=evidence.graph.title(evidence.fault) if evidence.fault else "",
    )
