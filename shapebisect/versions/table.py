"""The table of versions, for a terminal and for issue.md."""

import contextlib
import os
import re
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path

from packaging.version import InvalidVersion, Version

from shapebisect.model.errors import UserError
from shapebisect.model.failure import Failure
from shapebisect.report.issue import VERSIONS_END, VERSIONS_START
from shapebisect.report.markdown import inline, one_line
from shapebisect.report.redact import Redactor
from shapebisect.versions.bisection import Change
from shapebisect.versions.rows import Row, Verdict

_HEADER = ("torch", "Python", "result")
_LONGEST_DETAIL = 120
_MOST_ROWS = 25  # So many fit in the room that issue.md leaves below GitHub's limit.
_MARKDOWN_ROW = re.compile(r"^\| (.*?) \| (.*?) \| (.*) \|$", re.M)
_CONCLUSION = re.compile(r"^(?:Fixed|A regression) .*", re.M)

Cells = tuple[str, ...]


def terminal_table(rows: Sequence[Row], failure: Failure | None) -> str:
    table = [_HEADER, *sorted((_cells(row, failure) for row in rows), key=_by_release)]
    first, second = (max(len(cells[column]) for cells in table) for column in (0, 1))
    return "\n".join(f"{torch:{first}}  {python:{second}}  {result}" for torch, python, result in table)


def add_to_issue(issue: Path, rows: Sequence[Row], failure: Failure | None, change: Change | None) -> None:
    """Rows of earlier runs stay, unless tried again. So does all that the user has written."""
    try:
        text = issue.read_bytes().decode(errors="surrogateescape")
        newline = "\r\n" if "\r\n" in text else "\n"
        # From the end: the repro and its traceback come earlier, and may hold anything.
        before, start, rest = text.rpartition(VERSIONS_START)
        old, end, after = rest.partition(VERSIONS_END)
        if not (start and end):
            before, old, after = text.rstrip("\r\n") + 2 * newline, "", newline
        section = _section(old.replace("\r\n", "\n"), rows, failure, change).replace("\n", newline)
        _replace(issue, before + section + after)
    except OSError as error:
        raise UserError(f"cannot add the table to {issue}: {error.strerror}") from error


def _section(old: str, rows: Sequence[Row], failure: Failure | None, change: Change | None) -> str:
    new = [tuple(map(inline, _cells(row, failure))) for row in rows]
    ran = {cells[0].partition("+")[0] for cells in new if cells[1]}
    kept = [cells for cells in _MARKDOWN_ROW.findall(old)[2:] if cells[1] or cells[0] not in ran]
    merged = list({cells[:2]: cells for cells in [*kept, *new]}.values())[-_MOST_ROWS:]
    table = [_HEADER, ("---",) * len(_HEADER), *sorted(merged, key=_by_release)]
    conclusion = [str(change)] if change else _CONCLUSION.findall(old)
    lines = "\n".join(f"| {' | '.join(cells)} |" for cells in table)
    return "\n\n".join([VERSIONS_START, lines, *conclusion, VERSIONS_END])


def _cells(row: Row, failure: Failure | None) -> Cells:
    verdict = row.verdict(failure)
    result = verdict.value
    if verdict in (Verdict.OTHER, Verdict.NOT_INSTALLED):
        detail = Redactor()(row.detail)
        result += ": " + (detail if len(detail) <= _LONGEST_DETAIL else detail[:_LONGEST_DETAIL] + "…")
    return one_line(row.torch), one_line(row.python), result


def _by_release(cells: Cells) -> tuple[bool, Version]:
    try:
        return False, Version(cells[0])
    except InvalidVersion:
        return True, Version("0")


def _replace(path: Path, text: str) -> None:
    """The file may hold the user's own words, so it is never left half written."""
    path = path.resolve()
    handle, name = tempfile.mkstemp(dir=path.parent, prefix=".issue-")
    try:
        with os.fdopen(handle, "wb") as file:
            file.write(text.encode(errors="surrogateescape"))
        shutil.copymode(path, name)
        os.replace(name, path)
    finally:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(name)
