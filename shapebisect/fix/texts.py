"""The user's files with edits applied, byte for byte as they were everywhere else. Nothing here writes."""

import codecs
import difflib
import io
import json
import re
import tokenize
from collections.abc import Iterable, Mapping
from pathlib import Path

from shapebisect.model.edit import Edit

Contents = Mapping[str, bytes]
"""Of the edited files, by their paths from the working directory."""
_LINE = re.compile(r"[^\r\n]*(?:\r\n|\r|\n)|[^\r\n]+")
_SOURCE_KEY = re.compile(r'"(?:source|input)"\s*:\s*')


class DoesNotApply(Exception):
    """The file is not as the run saw it, or cannot hold the new text."""


def edited(cwd: Path, edits: Iterable[Edit]) -> Contents:
    contents: dict[str, bytes] = {}
    for edit in edits:
        name = edit.place.file
        if Path(name).is_absolute() or ".." in Path(name).parts:
            raise DoesNotApply(f"{name} lies outside the working directory")
        try:
            contents[name] = _applied(contents.get(name) or (cwd / name).read_bytes(), edit)
        except (OSError, SyntaxError, UnicodeError, ValueError) as error:
            raise DoesNotApply(f"{name} cannot be edited: {error}") from None
    return contents


def _applied(content: bytes, edit: Edit) -> bytes:
    mark = codecs.BOM_UTF8 if content.startswith(codecs.BOM_UTF8) else b""
    content = content.removeprefix(mark)
    encoding = tokenize.detect_encoding(io.BytesIO(content).readline)[0]
    text = content.decode(encoding)
    new = _in_lines(text, edit) if edit.place.cell is None else _in_a_cell(text, edit.place.cell, edit)
    return mark + new.encode(encoding)


def _in_lines(text: str, edit: Edit) -> str:
    lines, before = _LINE.findall(text), edit.before.split("\n")
    start, end = edit.first_line - 1, edit.first_line - 1 + len(before)
    old = lines[start:end]
    if [line.rstrip("\r\n") for line in old] != before:
        raise DoesNotApply(f"{edit.place} has changed since the run")
    usual_end = _end_of(old[0]) or _end_of(lines[0]) or "\n"
    new = usual_end.join(edit.after.split("\n")) + _end_of(old[-1])
    return "".join([*lines[:start], new, *lines[end:]])


def _end_of(line: str) -> str:
    return line[len(line.rstrip("\r\n")) :]


def _in_a_cell(text: str, number: int, edit: Edit) -> str:
    """To load the notebook and dump it again would change the look of every other line."""
    notebook = json.loads(text)
    cells = notebook.get("cells") or [it for sheet in notebook.get("worksheets", ()) for it in sheet["cells"]]
    sources = [cell.get("source", cell.get("input")) for cell in cells]
    old = sources[number - 1]
    values = (
        (key.end(), *json.JSONDecoder().raw_decode(text, key.end())) for key in _SOURCE_KEY.finditer(text)
    )
    start, end = [(start, end) for start, value, end in values if value == old][
        sources[: number - 1].count(old)
    ]
    written, new = text[start:end], _in_lines("".join(old), edit)
    escapes = written.isascii() and "\\u" in text
    if isinstance(old, str):
        return text[:start] + json.dumps(new, ensure_ascii=escapes) + text[end:]
    opening, closing = written[: written.index('"')], written[written.rindex('"') + 1 :]
    comma = "," + (opening[1:] or " ")
    items = (json.dumps(line, ensure_ascii=escapes) for line in _LINE.findall(new))
    return text[:start] + opening + comma.join(items) + closing + text[end:]


def diff_of(cwd: Path, contents: Contents) -> str:
    """With no `diff --git` line, so that its paths count from the working directory in a repository too."""
    rows = []
    for name, content in contents.items():
        before, after = (_lines_for_git(it) for it in ((cwd / name).read_bytes(), content))
        label = Path(name).as_posix() + ("\t" if " " in name else "")
        for row in difflib.unified_diff(before, after, f"a/{label}", f"b/{label}"):
            rows.append(row if row.endswith("\n") else row + "\n\\ No newline at end of file\n")
    return "".join(rows)


def _lines_for_git(content: bytes) -> list[str]:
    return [line.decode(errors="surrogateescape") for line in io.BytesIO(content)]
