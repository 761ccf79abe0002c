"""Each diagnosis on the two programs that its docstring holds."""

import pytest

from shapebisect.explain import Case, diagnoses_of
from shapebisect.explain.diagnosis import all_causes

each_cause = pytest.mark.parametrize("cause", all_causes(), ids=lambda cause: cause.code)


def edited(source, edit):
    lines = source.split("\n")
    start, old = edit.first_line - 1, edit.before.split("\n")
    assert lines[start : start + len(old)] == old
    return "\n".join([*lines[:start], edit.after, *lines[start + len(old) :]])


def account(report):
    rows = [f"{report.blame.party}: {report.blame.reason}"]
    for line in (line for line in report.lines if line.code == report.code):
        rows += [f"{line.place.text}", f"    {line.evidence}: {line.why}"]
        if line.edit:
            rows += [f"    + {row.strip()}" for row in line.edit.after.split("\n")]
    return "\n".join([*rows, *report.findings])


@each_cause
def test_it_leads_on_its_example(lab, snapshot, cause):
    report = lab.reduce(cause.example)
    assert report.code == cause.code
    assert account(report) == snapshot
    for line in report.proposals[:1]:
        assert lab.record(edited(lab.source, line.edit).partition("\n")[2]) is None


@each_cause
def test_it_is_silent_on_a_failure_that_is_like_its_own(lab, cause):
    capture = lab.record(cause.silent_on)
    if capture.failure.kind in ("nan", "mismatch"):  # their op is found by a second run, or by the reduction
        report = lab.reduce(cause.silent_on)
        codes = [report.code, *(line.code for line in report.lines)]
    else:  # the whole trace stands in for a repro, which saves reducing it
        codes = [it.code for it in diagnoses_of(Case(capture, capture.trace.graph))]
    assert codes and cause.code not in codes
