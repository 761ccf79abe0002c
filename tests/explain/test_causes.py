"""Each diagnosis on the two programs that its docstring holds."""

import json
from pathlib import Path

import jsonschema
import pytest

from shapebisect.explain import Case, diagnoses_of
from shapebisect.explain.codes import with_current_tables
from shapebisect.explain.diagnosis import all_causes
from shapebisect.report.data import report_json, schema

SLOW_TO_IMPORT = ("transformers", "torch.compile", "optim.", '"meta"', "distributed")
NEED_SEVERAL_RANKS = ("ranks-differ",)  # tests/integrations/test_ranks.py has these


def each_cause(program):
    def marks(cause):
        return [pytest.mark.corpus] if any(it in getattr(cause, program) for it in SLOW_TO_IMPORT) else []

    return pytest.mark.parametrize(
        "cause",
        [
            pytest.param(it, id=it.code, marks=marks(it))
            for it in all_causes()
            if it.code not in NEED_SEVERAL_RANKS
        ],
    )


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


@each_cause("example")
def test_it_leads_on_its_example(lab, snapshot, cause):
    report = lab.reduce(cause.example)
    assert report.code == cause.code
    assert account(report) == snapshot
    jsonschema.validate(json.loads(json.dumps(report_json(report, str))), schema())
    for line in report.proposals[:1]:
        assert lab.record(edited(lab.source, line.edit).partition("\n")[2]) is None


@each_cause("silent_on")
def test_it_is_silent_on_a_failure_that_is_like_its_own(lab, cause):
    capture = lab.record(cause.silent_on)
    # A conflict is found by experiment, and the op of these kinds by a second run or by the reduction.
    if cause.turn == "conflict" or capture.failure.kind in ("nan", "mismatch"):
        report = lab.reduce(cause.silent_on)
        codes = [report.code, *(line.code for line in report.lines)]
    else:  # the whole trace stands in for a repro, which saves reducing it
        codes = [it.code for it in diagnoses_of(Case(capture, capture.trace.graph))]
    assert codes and cause.code not in codes


def test_the_manual_lists_each_code():
    page = (Path(__file__).parents[2] / "docs/explanations.md").read_text(encoding="utf-8")
    assert page == with_current_tables(page), "python -m shapebisect.explain.codes docs/explanations.md"
    assert all(f"`{cause.code}`" in page for cause in all_causes())
