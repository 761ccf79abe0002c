"""The last screen."""

import textwrap
from collections.abc import Sequence
from pathlib import Path

from rich.console import Console
from rich.padding import Padding
from rich.text import Text

from shapebisect.model.failure import Failure, headline
from shapebisect.model.report import Blame, Report
from shapebisect.report.markdown import one_line, printable

MOST_REPRO_LINES, LONGEST_MESSAGE = 40, 200


def _title(failure: Failure) -> str:
    what = {"nan": "NaN", "mismatch": "Wrong result", "hang": "Hang"}.get(failure.kind, failure.error)
    phases = {
        "python": "",
        "data": " in data loading",
        "compile": " in torch.compile",
        "optimizer": " in the optimizer",
    }
    where = phases.get(failure.phase, f" in {failure.phase}") + (
        f", step {failure.step:,}" if failure.step else ""
    )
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
    ops = f"{stats.ops_recorded:,} ops → {stats.ops_left:,}, " if stats.ops_left else ""
    verified = " Verified in a fresh interpreter." if report.repro_traceback else ""
    candidates = f"{stats.candidates:,} candidate{'s' * (stats.candidates != 1)}"
    return f"{ops}{candidates}, {stats.seconds:.1f} s.{verified}"


def show(console: Console, report: Report, folder: Path, names: Sequence[str], advice: Sequence[str]) -> None:
    """Everything is printed as `Text`, so that nothing in the user's words is taken for markup."""

    def say(text: str, style: str = "", indent: int = 0) -> None:
        lines = Text(one_line(text)).wrap(console, max(20, console.width - indent))
        for line in lines:
            console.print(Text(" " * indent + line.plain.rstrip(), style), soft_wrap=True)

    if report.failure is None:
        say(f"No failure. {report.reason}", "bold green")
        return
    console.print()
    say(_title(report.failure), "bold red")
    if report.repro is not None:
        console.print()
        _show_code(console, report.repro.source)
    console.print()
    if report.reason:
        say(f"{'No repro' if report.repro is None else 'Only partly reduced'}: {report.reason}.", "yellow")
    if report.blame.reason:
        say(_verdict(report.blame), "bold")
    passing = f"Passes {report.passing.condition}" if report.passing else ""
    if passing:
        say(f"{passing} (passing.py).", "green")
    for finding in report.findings:
        if finding != f"{passing}.":
            say(finding)
    for line in report.lines:
        console.print()
        head = Text.assemble("  ", (one_line(str(line.place)), "bold cyan"), "  ", one_line(line.place.text))
        head.truncate(max(console.width, len(str(line.place)) + 24), overflow="ellipsis")
        console.print(head, soft_wrap=True)
        say(line.why, indent=6)
    console.print()
    say(_summary(report), "dim")
    console.print(Text(one_line(f"Wrote {folder}/{{{', '.join(names)}}}")), soft_wrap=True)
    for line_of_advice in advice:
        console.print(Text(line_of_advice), soft_wrap=True) if line_of_advice.startswith("  ") else say(
            line_of_advice
        )


def _show_code(console: Console, source: str) -> None:
    lines = printable(source).rstrip("\n").split("\n")
    for line in lines[:MOST_REPRO_LINES]:
        code, mark, note = line.rpartition("  # ") if "  # " in line else (line, "", "")
        console.print(Text.assemble("  " * bool(line), code, (mark + note, "dim")), soft_wrap=True)
    if len(lines) > MOST_REPRO_LINES:
        console.print(
            Padding(Text(f"... and {len(lines) - MOST_REPRO_LINES} more lines"), (0, 2), expand=False)
        )
