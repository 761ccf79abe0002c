"""Proves an edit on a copy of the user's program. The user's own files are only read."""

import contextlib
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from shapebisect.explain.rank import MOST_LINES
from shapebisect.fix.attempts import Attempt, Attempts, are_rivals
from shapebisect.fix.copies import Copies
from shapebisect.fix.texts import DoesNotApply, diff_of, edited
from shapebisect.fix.verdict import fails_alike
from shapebisect.model.fix import Fix, Patch
from shapebisect.model.report import Line, Report
from shapebisect.reduce.trials import OutOfTime

__all__ = ["Copies", "fixed", "not_run"]
MOST_ALTERNATIVES = 2


def fixed(report: Report, copies: Copies) -> Report:
    assert report.failure is not None
    cwd = copies.launch.cwd
    try:
        (unedited,) = copies.run([{}], recorded=report.failure.kind == "suspicion")
    except OutOfTime:
        return not_run(report, cwd, "the failure comes too late to reach within --budget")
    if not fails_alike(unedited, report.failure):
        return not_run(report, cwd, f"a copy that is not edited {_ending_of(unedited.account.get('errors'))}")
    copies.warm_for(unedited)
    attempts = Attempts(
        copies.one_at_a_time() if unedited.account.get("heavy") else copies, unedited, report.failure
    )
    with contextlib.suppress(OutOfTime):
        attempts.search(report.proposals)
    if attempts.proved:
        return _with_proved(report, attempts, cwd)
    report = _without_refuted(report, attempts.made)
    short = next((it.verdict.ran for it in attempts.made if it.verdict.kind == "cut short"), "")
    if short or not attempts.made:
        return not_run(report, cwd, f"the edited copy {short}" if short else "no edit could be run in time")
    first = attempts.made[0]
    reason = (
        f"no edit was proved; with the likeliest, at {first.lines[0].place}, the program {first.verdict.ran}"
    )
    return replace(report, fix=Fix(reason=reason))


def not_run(report: Report, cwd: Path, why: str) -> Report:
    """An edit that was replayed is still given, as that."""
    line = next(iter(report.proposals), None)
    if line is None or line.edit is None or line.evidence != "replayed":
        return replace(report, fix=Fix(reason=why))
    try:
        diff = diff_of(cwd, edited(cwd, [line.edit]))
    except DoesNotApply as error:
        return replace(report, fix=Fix(reason=str(error)))
    patch = Patch((line.edit,), diff, "replayed", f"was not run to its end with it: {why}")
    return replace(_led_by(report, [line]), fix=Fix(patch))


def _ending_of(errors: Sequence[tuple[str, str]] | None) -> str:
    return f"fails in another way ({errors[0][0]})" if errors else "does not fail"


def _with_proved(report: Report, attempts: Attempts, cwd: Path) -> Report:
    best, *others = attempts.proved
    distinct = {best.result: best}
    for other in others:
        if are_rivals(best.lines[0], other.lines[0]):
            distinct.setdefault(other.result, other)
    patches = [_patch(it, cwd) for it in list(distinct.values())[: 1 + MOST_ALTERNATIVES]]
    leading = [replace(line, evidence="proved") for it in distinct.values() for line in it.lines]
    report = _led_by(_without_refuted(report, [it for it in attempts.made if it is not best]), leading)
    return replace(report, fix=Fix(patches[0], tuple(patches[1:])))


def _patch(attempt: Attempt, cwd: Path) -> Patch:
    edits = tuple(line.edit for line in attempt.lines if line.edit)
    steps = attempt.run.account.get("steps", 0)
    return Patch(edits, diff_of(cwd, attempt.contents), "proved", attempt.verdict.ran, steps)


def _without_refuted(report: Report, attempts: Sequence[Attempt]) -> Report:
    """The line stays, with what the copy did, and its edit goes."""
    failed = {
        it.lines[0].edit: it.verdict.ran
        for it in attempts
        if len(it.lines) == 1 and it.verdict.kind in ("refuted", "fails later")
    }

    def judged(line: Line) -> Line:
        if line.edit not in failed:
            return line
        return replace(
            line, why=f"{line.why}. But then the program {failed[line.edit]}", evidence="observed", edit=None
        )

    proposals = tuple(it for it in report.proposals if it.edit not in failed)
    return replace(report, lines=tuple(map(judged, report.lines)), proposals=proposals)


def _led_by(report: Report, leading: Sequence[Line]) -> Report:
    """The trail and the passing variant are those of the line that led before."""
    lines = {str(line.place): line for line in reversed([*leading, *report.lines])}
    order = dict.fromkeys(str(line.place) for line in (*leading, *report.lines))
    is_another_line = bool(report.lines) and str(report.lines[0].place) != str(leading[0].place)
    is_another_account = report.trail is not None or report.code != leading[0].code
    if is_another_line and is_another_account and not report.blame.is_library:
        findings = tuple(it for it in report.findings if not it.startswith("Passes "))
        report = replace(report, trail=None, passing=None, findings=findings, code=leading[0].code)
    return replace(report, lines=tuple(lines[place] for place in order)[:MOST_LINES])
