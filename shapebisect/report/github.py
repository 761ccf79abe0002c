"""Workflow commands and the step summary of GitHub Actions."""

import re
import secrets
from collections.abc import Sequence

from shapebisect.model.job import Result, tally
from shapebisect.report import diffs
from shapebisect.report.markdown import code, fence, folded, inline, one_line, printable
from shapebisect.report.trail import mermaid

SUMMARY_BYTES = 1_000_000
"""GitHub drops the whole of a summary that is larger than 1 MiB."""
SHOWN_PER_LEVEL = 10
_LONGEST_MESSAGE = 4000
_LONGEST_REPRO = 20_000
_OMITTED = "The rest does not fit here. It is in the job's log and its result folders."


def annotation(level: str, file: str, line: int, title: str, message: str) -> str:
    properties = {"file": file, "line": str(line), "title": printable(title)[:200]}
    written = ",".join(
        f"{key}={_escape(value).replace(':', '%3A').replace(',', '%2C')}" for key, value in properties.items()
    )
    return f"::{level} {written}::{_escape(printable(message)[:_LONGEST_MESSAGE])}"


def inert(text: str) -> str:
    """The text between two commands that make the runner take no command from it."""
    token = secrets.token_hex(16)
    return f"::stop-commands::{token}\n{text}\n::{token}::"


def step_summary(results: Sequence[Result], room: int = SUMMARY_BYTES) -> str:
    """A table of all results, bad ones first, and then each failure; in at most `room` bytes."""
    ordered = sorted(results, key=lambda result: (result.verdict == "passed", result.verdict == "unfinished"))
    head = (
        f"## shapebisect: {tally(results)}\n\n| File | Result | Time | Failure |\n| --- | --- | --: | --- |\n"
    )
    room -= len(f"{head}\n{_OMITTED}\n".encode())
    if room < 0:
        return ""
    rows = _fitting([_row(result) for result in ordered], room // 2)
    wanted = [_section(result) for result in ordered if result.verdict in ("failed", "error")]
    wanted += [_suspicions(result) for result in ordered if result.other_suspicions()]
    sections = _fitting(wanted, room - len("".join(rows).encode()))
    whole = len(rows) == len(ordered) and len(sections) == len(wanted)
    return "".join([head, *rows, *sections, "" if whole else f"\n{_OMITTED}\n"])


def _fitting(parts: list[str], room: int) -> list[str]:
    kept = []
    for part in parts:
        size = len(part.encode())
        if size <= room:
            kept.append(part)
            room -= size
    return kept


def _row(result: Result) -> str:
    time = f"{result.seconds:.1f} s" if result.seconds else ""
    return f"| {inline(result.name)} | {result.verdict} | {time} | {inline(result.headline[:200])} |\n"


def _section(result: Result) -> str:
    blocks = [f"### {inline(result.name)}", inline(result.headline)]
    places = zip(result.line_names(), result.lines, strict=True)
    blocks.append("\n".join(f"- **{inline(name)}**: {_prose(line.why)}" for name, line in places))
    if result.lines and (edit := result.lines[0].edit):
        blocks.append(fence("\n".join(diffs.of_edit(edit))[:_LONGEST_MESSAGE], "diff"))
    if result.trail:
        blocks.append(mermaid(result.trail))
    blocks += map(_prose, result.explanation)
    if len(result.repro) > _LONGEST_REPRO:
        blocks.append("The repro is too long to show here.")
    elif result.repro:
        blocks.append(fence(result.repro, "python"))
    if result.output and not result.repro:
        blocks.append(folded("The end of the output", fence(result.output, "text")))
    if result.folder:
        blocks.append(f"Files: {inline(result.folder)}")
    return "".join(f"\n{block}\n" for block in blocks if block)


def _suspicions(result: Result) -> str:
    items = "".join(
        f"- **{inline(str(line.place))}** ({inline(line.code)}): {_prose(line.why)}\n"
        for line in result.other_suspicions()
    )
    return f"\n### Suspicions in {inline(result.name)}\n\n{items}"


def _prose(sentence: str) -> str:
    """Escaped, except that a name in backticks stays code."""
    parts = re.split(r"(?<![^\s(])`([\w.]+)`(?![^\s.,:;)])", one_line(sentence))
    return "".join(code(part) if index % 2 else _spaced(part) for index, part in enumerate(parts))


def _spaced(text: str) -> str:
    return text.replace(text.strip(), inline(text), 1)


def _escape(text: str) -> str:
    return text.replace("%", "%25").replace("\r", "%0D").replace("\n", "%0A")
