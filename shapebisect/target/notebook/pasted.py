"""Reads an interactive session that was pasted into a text file, with its prompts and its output."""

import ast
import codecs
import codeop
import re
import warnings
from dataclasses import dataclass, field
from pathlib import Path

from shapebisect.model.errors import UserError
from shapebisect.target.notebook.cell import Cell

_PROMPT = re.compile(r"(?P<margin>[ \t]*(?:> )*)(?:>>>(?!>) ?|(?P<ipython>In \[\d+\]: ?))")
_FAILED = re.compile(
    r"Traceback \(most recent call last\)|^\s*[\w.]*(?:Error|Exception)\b"
    r"|(?i:segmentation fault|core dumped|bus error|floating point exception)|^\s*(?:Aborted|Killed)\b"
)
_LARGEST = 16 * 2**20


@dataclass
class _Entry:
    """What was typed at one prompt, and whether the paste shows it failing."""

    line: int
    continuation: re.Pattern[str]
    margin: str
    typed: list[str] = field(default_factory=list)
    answered: bool = False
    failed: bool = False


def is_session(path: Path) -> bool:
    """Whether the file is a pasted session. Prompts in a program's docstrings do not make it one."""
    try:
        if path.suffix.lower() == ".ipynb" or not path.is_file() or path.stat().st_size > _LARGEST:
            return False
        text = _text(path)
    except (OSError, UserError):
        return False
    before: list[str] = []
    for line in text.split("\n"):
        if _PROMPT.match(line) and not any("".join(before).count(quotes) % 2 for quotes in ('"""', "'''")):
            return not _is_python(text)
        before += re.findall("\"\"\"|'''", line)
    return False


def read_session(path: Path) -> list[Cell]:
    """One cell for each prompt. A session goes on after an error, so its last one is the failure."""
    entries = [entry for entry in _entries(_text(path)) if "".join(entry.typed).strip()]
    if not entries:
        raise UserError(f"{path}: no code follows its prompts")
    last_failure = max((entry.line for entry in entries if entry.failed), default=0)
    return [
        Cell("\n".join(entry.typed), line=entry.line, may_raise=entry.failed and entry.line < last_failure)
        for entry in entries
    ]


def _entries(text: str) -> list[_Entry]:
    entries: list[_Entry] = []
    for number, line in enumerate(text.split("\n"), 1):
        if prompt := _PROMPT.match(line):
            margin = prompt["margin"]
            dots = r" *\.\.\.: ?" if prompt["ipython"] else r"\.\.\.(?: |$)"
            entries.append(
                _Entry(number, re.compile(re.escape(margin) + dots), margin, [line[prompt.end() :]])
            )
        elif entries:
            _follow(entries[-1], line)
    return entries


def _follow(entry: _Entry, line: str) -> None:
    """Take a line without a prompt of its own as more of the input, or as output."""
    if not entry.answered:
        if dots := entry.continuation.match(line):
            entry.typed.append(line[dots.end() :])
            return
        # Code that is pasted into a terminal in one go is often echoed without the dots.
        bare = line.removeprefix(entry.margin)
        if _goes_on(entry.typed, bare):
            entry.typed.append(bare)
            return
    entry.answered = True
    entry.failed |= bool(_FAILED.search(line.removeprefix(entry.margin)))


def _goes_on(typed: list[str], line: str) -> bool:
    source = "\n".join(typed)
    if _is_python(source):
        in_block = typed[-1][:1].isspace() and bool(typed[-1].strip())
        inside = line[:1].isspace() or re.match(r"(?:else|elif|except|finally)\b", line) is not None
        return in_block and inside and _can_become_python(f"{source}\n{line}")
    return _can_become_python(source)


def _is_python(source: str) -> bool:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            ast.parse(source)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return False
    return True


def _can_become_python(source: str) -> bool:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            codeop.compile_command(source, symbol="exec")
    except (SyntaxError, ValueError, OverflowError):
        return False
    return True


def _text(path: Path) -> str:
    try:
        data = path.read_bytes()
    except OSError as error:
        raise UserError(f"{path}: {error.strerror}") from None
    # PowerShell and Notepad save UTF-16, or the local code page.
    wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        text = data.decode("utf-16" if wide else "utf-8-sig")
    except UnicodeDecodeError:
        text = data.decode("cp1252", errors="replace")
    # A browser copies runs of spaces as no-break spaces, and a terminal pads lines, even after a backslash.
    return "\n".join(line.rstrip() for line in re.split(r"\r\n?|\n", text.replace("\xa0", " ")))
