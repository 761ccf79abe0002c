"""Each check on its example, on a second program, and on programs that only look like its slip."""

from pathlib import Path

import pytest

from shapebisect.explain.codes import with_current_tables
from shapebisect.explain.suspicions import suspicions_in
from shapebisect.explain.suspicions.check import all_checks
from shapebisect.model.suspicion import Checks
from shapebisect.target.capture_file import read_capture
from tests.lab import code_of
from tests.suspicions.programs import HEALTHY, SLIPS

FAIL_ON_ALL = Checks(fail_on=("all",))
MOST_LINES = 10
each_check = pytest.mark.parametrize("check", all_checks(), ids=lambda check: check.code)


def suspected(lab, source):
    assert lab.record(source) is None
    return [suspicion.line for suspicion in suspicions_in(read_capture(lab.survey_file))]


def edited(source, edit):
    """Without the lab's first line, which it adds again."""
    lines = source.split("\n")
    start, old = edit.first_line - 1, edit.before.split("\n")
    assert lines[start : start + len(old)] == old
    return "\n".join([*lines[1:start], edit.after, *lines[start + len(old) :]])


def reduced_and_mended(lab, source, code):
    """The report, once its repro is known to be small, and its edit to leave nothing to suspect."""
    report = lab.reduce(source, checks=FAIL_ON_ALL)
    assert [line.code for line in report.suspicions] == [code]
    assert (report.status, report.blame.party, report.lines) == ("reduced", "user", report.suspicions)
    assert sum(map(bool, report.repro.source.splitlines())) <= MOST_LINES
    assert code_of(report.repro)[-1].startswith("assert ")
    if edit := report.lines[0].edit:
        assert suspected(lab, edited(lab.source, edit)) == []
    return report


def account(report):
    (line,) = report.lines
    change = [f"+ {row.strip()}" for row in line.edit.after.split("\n")] if line.edit else []
    return "\n".join([line.place.text, line.why, *change, "", *code_of(report.repro), *report.findings])


@each_check
def test_its_example(lab, snapshot, check):
    assert account(reduced_and_mended(lab, check.example, check.code)) == snapshot


@pytest.mark.corpus
@each_check
def test_a_second_program(lab, snapshot, check):
    report = reduced_and_mended(lab, SLIPS[check.code], check.code)
    assert report.lines[0].place.text.endswith("# here")
    assert account(report) == snapshot


@each_check
def test_its_look_alike(lab, check):
    assert suspected(lab, check.silent_on) == []


@pytest.mark.parametrize("name", HEALTHY)
def test_a_healthy_program(lab, name):
    assert suspected(lab, HEALTHY[name]) == []


def test_the_manual_lists_each_code():
    page = (Path(__file__).parents[2] / "docs/suspicions.md").read_text(encoding="utf-8")
    assert page == with_current_tables(page), "python -m shapebisect.explain.codes docs/suspicions.md"
    assert all(f"| `{check.code}` |" in page for check in all_checks())
