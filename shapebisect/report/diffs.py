"""What a change changes, as rows that start with `-`, `+` or a space."""

import difflib
import textwrap

from shapebisect.model.edit import Edit
from shapebisect.report.markdown import printable


def of_edit(edit: Edit) -> list[str]:
    """Without the indentation that all rows share. A line that stays is shown only beside a change."""
    before, after = (printable(text).expandtabs(4).split("\n") for text in (edit.before, edit.after))
    lines = textwrap.dedent("\n".join([*before, *after])).split("\n")
    rows = _rows(lines[: len(before)], lines[len(before) :] if edit.after else [], context=1)
    return [f"{row[0]} {row[1:]}".rstrip() for row in rows]


def of_programs(before: str, after: str) -> list[str]:
    """A repro's comments say what each tensor was, and so change with it; they are left out."""
    old, new = ([code_and_note(line)[0] for line in source.splitlines()] for source in (before, after))
    return _rows(old, new, context=0)


def code_and_note(line: str) -> tuple[str, str]:
    code, mark, note = line.rpartition("  # ")
    in_a_string = code.count('"') % 2 or code.count("'") % 2
    return (code, mark + note) if mark and not in_a_string else (line, "")


def _rows(before: list[str], after: list[str], context: int) -> list[str]:
    rows = list(difflib.unified_diff(before, after, n=context, lineterm=""))[2:]
    return [" …" if row.startswith("@@") else row for row in rows[1:] if context or not row.startswith("@@")]
