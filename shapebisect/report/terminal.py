"""The last screen: the answer, its evidence, then the repro. For a library's bug the repro is the answer."""

import shlex
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from rich.console import Console
from rich.text import Text

from shapebisect.facts.traceback import Traceback
from shapebisect.model.edit import Edit, Evidence
from shapebisect.model.failure import Failure, headline
from shapebisect.model.report import Blame, Line, Report
from shapebisect.report import diffs, trail
from shapebisect.report.markdown import one_line, printable

MOST_REPRO_LINES, LONGEST_MESSAGE, MOST_SUSPICIONS = 40, 200, 8
MOST_REPRO_LINES_AFTER_AN_ANSWER = 12
"""A longer repro would push the answer off the screen."""

_WHAT_SHOWS_IT: dict[Evidence, str] = {
    "proved": "Change {}. With this edit your program got past the failure:",
    "replayed": "Change {}. With this edit the recorded ops pass, at their real size:",
    "observed": "Change {}. This edit fits what was recorded, and was not run:",
    "guessed": "Perhaps change {}. This edit is a guess:",
}


def show(console: Console, report: Report, folder: Path, names: Sequence[str], advice: Sequence[str]) -> None:
    screen = Screen(console)
    if report.failure is None:
        screen.say(f"No failure. {report.reason}", "bold green")
        _suspicions(screen, report)
        return
    screen.paragraph(_title(report.failure), "bold red")
    if report.blame.is_library or not report.lines:
        _verdict_and_findings(screen, report)
        _repro(screen, report, MOST_REPRO_LINES)
        _lines(screen, "In your program:", report.lines)
        _patch(screen, report)
    else:
        _answer(screen, report)
        _verdict_and_findings(screen, report)
        _lines(screen, "Also look at:", [it for it in report.lines[1:] if it.evidence != "proved"])
        _repro(screen, report, MOST_REPRO_LINES_AFTER_AN_ANSWER)
    _about_the_fix(screen, report, folder)
    _suspicions(screen, report)
    screen.paragraph(_summary(report), "dim")
    screen.row(one_line(f"Wrote {folder}/{{{', '.join(names)}}}"))
    for line in advice:
        if line.startswith("  "):  # a command or a link, which must stay on one line
            screen.row(line)
        else:
            screen.say(line)


def show_fix(console: Console, report: Report, folder: Path) -> None:
    """For a fix that was asked for after the result was shown."""
    screen = Screen(console)
    _patch(screen, report)
    _about_the_fix(screen, report, folder)


@dataclass(frozen=True)
class Screen:
    """Everything is printed as `Text`, so that nothing in the user's words is taken for markup."""

    console: Console

    def row(self, text: str = "", style: str = "") -> None:
        self.console.print(Text(text, style), soft_wrap=True)

    def say(self, text: str, style: str = "", indent: int = 0) -> None:
        for line in Text(one_line(text)).wrap(self.console, max(20, self.console.width - indent)):
            self.row(" " * indent + line.plain.rstrip(), style)

    def paragraph(self, text: str, style: str = "") -> None:
        self.row()
        self.say(text, style)

    def diff(self, edit: Edit, indent: int) -> None:
        for row in diffs.of_edit(edit):
            self.row(" " * indent + row, {"-": "red", "+": "green"}.get(row[:1], ""))

    def line(self, line: Line) -> None:
        place = one_line(str(line.place))
        head = Text.assemble("  ", (place, "bold cyan"), "  ", one_line(line.place.text))
        head.truncate(max(self.console.width, len(place) + 24), overflow="ellipsis")
        self.console.print(head, soft_wrap=True)
        self.say(line.why, indent=6)
        if line.edit is not None:
            if str(line.edit.place) != str(line.place):
                self.say(f"At {line.edit.place}:", indent=6)
            self.diff(line.edit, indent=6)

    def code(self, source: str, most: int) -> None:
        lines = printable(source).rstrip("\n").split("\n")
        for line in lines[:most]:
            code, note = diffs.code_and_note(line)
            self.console.print(Text.assemble("  " * bool(line), code, (note, "dim")), soft_wrap=True)
        if len(lines) > most:
            self.row(f"  ... and {len(lines) - most} more lines")


def _answer(screen: Screen, report: Report) -> None:
    first = report.lines[0]
    if report.fix and report.fix.patch:
        _patch(screen, report)
    elif first.edit is None:
        lead = "Look at" if first.evidence != "guessed" else "No cause was shown. Start at"
        screen.paragraph(f"{lead} {first.place}:", "bold")
        screen.row()
        screen.row(f"  {one_line(first.place.text)}")
    else:
        screen.paragraph(_WHAT_SHOWS_IT[first.evidence].format(first.edit.place), "bold")
        screen.row()
        screen.diff(first.edit, indent=2)
    elsewhere = first.edit is not None and str(first.edit.place) != str(first.place)
    screen.say(f"{first.place}: {first.why}" if elsewhere else first.why, indent=6)
    if report.trail and (rows := trail.rows(report.trail, max(40, screen.console.width - 2))):
        screen.row()
        for row, is_slip in rows:
            screen.row(f"  {row}", "bold yellow" if is_slip else "")


def _patch(screen: Screen, report: Report) -> None:
    if report.fix is None or (patch := report.fix.patch) is None:
        return
    places = " and ".join(str(edit.place) for edit in patch.edits)
    what = "this edit" if len(patch.edits) == 1 else "these edits"
    lead = f"A workaround: change {places}" if report.blame.is_library else f"Change {places}"
    if patch.evidence == "proved":
        screen.paragraph(f"{lead}. With {what} your program {patch.ran} (fix.patch):", "bold")
    else:
        screen.paragraph(
            f"{lead}. With {what} the recorded ops pass, at their real size (fix.patch):", "bold"
        )
    screen.row()
    for edit in patch.edits:
        screen.diff(edit, indent=2)


def _about_the_fix(screen: Screen, report: Report, folder: Path) -> None:
    if (fix := report.fix) is None:
        return
    if fix.patch is None:
        screen.paragraph(f"No patch: {fix.reason}.", "yellow")
        return
    if fix.patch.evidence != "proved":
        screen.paragraph(f"The patch is not proved. Your program {fix.patch.ran}.", "yellow")
    if fix.alternatives:
        meanings = "; ".join(edit.meaning for edit in fix.patch.edits)
        screen.paragraph(
            f"With the patch, {meanings}. Only you can say whether that is meant: it also runs with"
        )
    for other in fix.alternatives:
        for edit in other.edits:
            screen.row()
            screen.say(f"{edit.place}, where {edit.meaning}:", indent=2)
            screen.diff(edit, indent=4)
    screen.paragraph("To apply the patch:")
    screen.row(f"  git apply {shlex.quote(one_line(str(folder / 'fix.patch')))}")


def _verdict_and_findings(screen: Screen, report: Report) -> None:
    passes = f"Passes {report.passing.condition}." if report.passing else ""
    findings = [finding for finding in report.findings if finding != passes]
    if report.blame.reason or findings:
        screen.row()
    if report.blame.reason:
        screen.say(_verdict(report.blame), "bold" if report.blame.is_library else "")
    for finding in findings:
        screen.say(finding)


def _lines(screen: Screen, heading: str, lines: Sequence[Line]) -> None:
    if lines:
        screen.paragraph(heading)
    for line in lines:
        screen.line(line)


def _suspicions(screen: Screen, report: Report) -> None:
    """Those that are not already the failure's explanation."""
    edits = [line.edit.after for line in report.lines if line.edit]
    lines = [
        it for it in report.suspicions if it not in report.lines and not (it.edit and it.edit.after in edits)
    ]
    if not lines:
        return
    count = "One thing looks" if len(lines) == 1 else f"{len(lines)} things look"
    screen.paragraph(f"{count} wrong besides:" if report.failure else f"{count} wrong:", "bold yellow")
    for line in lines[:MOST_SUSPICIONS]:
        screen.row()
        screen.line(replace(line, why=f"[{line.code}] {line.why}"))
    if len(lines) > MOST_SUSPICIONS:
        screen.paragraph(f"The other {len(lines) - MOST_SUSPICIONS} are in report.json.")
    screen.row()
    if report.failure is None:
        screen.say(f"To reduce one: --fail-on {lines[0].code}", "dim")
    screen.row(f"If it is meant, end its line with: # shapebisect: ignore[{lines[0].code}]", "dim")


def _repro(screen: Screen, report: Report, most_lines: int) -> None:
    if report.repro is None:
        if report.reason:
            screen.paragraph(f"No repro: {report.reason}.", "yellow")
        return
    count = sum(bool(line.strip()) for line in report.repro.source.split("\n"))
    size = f"{count:,} lines" if count != 1 else "1 line"
    heading = (
        f"Repro ({size}, verified in a fresh interpreter)" if report.repro_traceback else f"Repro ({size})"
    )
    if count > most_lines and most_lines < MOST_REPRO_LINES:
        screen.paragraph(f"{heading}: repro.py")
    else:
        screen.paragraph(f"{heading}:")
        screen.row()
        screen.code(report.repro.source, MOST_REPRO_LINES)
        if report.reason or report.passing:
            screen.row()
    if report.reason:
        screen.say(f"Only partly reduced: {report.reason}.", "yellow")
    if report.passing:
        screen.say(f"Passes {report.passing.condition} (passing.py).", "green")


def _title(failure: Failure) -> str:
    if failure.kind == "suspicion":
        return f"Suspicion at step {failure.step or 1:,}: {failure.message}"
    what = {"nan": "NaN", "mismatch": "Wrong result", "hang": "Hang"}.get(failure.kind, failure.error)
    phases = {
        "python": "",
        "data": " in data loading",
        "compile": " in torch.compile",
        "optimizer": " in the optimizer",
    }
    tracer = Traceback(failure.traceback).tracer
    where = f" in {tracer}" if tracer else phases.get(failure.phase, f" in {failure.phase}")
    if failure.phase == "python" and (failure.step or 0) > 1:  # the loop may have ended
        where += f", after step {(failure.step or 0) - 1:,}"
    elif failure.step:
        where += f", step {failure.step:,}"
    message = one_line(headline(failure.message))
    if len(message) > LONGEST_MESSAGE:  # the rest is mostly a hint, and often one that only hides the bug
        message = textwrap.shorten(message.partition(". ")[0], 2 * LONGEST_MESSAGE, placeholder="...")
    return f"{what}{where}: {message}" if message else what + where


def _verdict(blame: Blame) -> str:
    leads = {
        "user": "Looks like a bug in your code or data",
        "torch": "Looks like a PyTorch bug",
        "unclear": "It is unclear whose bug this is",
    }
    return f"{leads.get(blame.party, f'Looks like a bug in {blame.party}')}: {blame.reason}."


def _summary(report: Report) -> str:
    stats = report.stats
    was_cut = 0 < (stats.ops_left or 0) <= stats.ops_recorded
    ops = f"{stats.ops_recorded:,} ops → {stats.ops_left:,}, " if was_cut else ""
    candidates = f"{stats.candidates:,} candidate{'s' * (stats.candidates != 1)}"
    return f"{ops}{candidates}, {stats.seconds:.1f} s."
