"""Reads code that Python would refuse as it stands.

That is a session with its prompts, a bug report in Markdown, a script with magics, indented code, or code
followed by its traceback. Each piece keeps the numbers that its lines have in the file.
"""

import itertools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from shapebisect.model.errors import UserError
from shapebisect.target.notebook import text
from shapebisect.target.notebook.cell import Cell

_MARKDOWN_SUFFIXES = (".md", ".markdown", ".qmd", ".rmd")
_FENCE = re.compile(r"[\s>]*(?:```|~~~)")
_PYTHON_LABEL = re.compile(r"\{?\.?(?:i?python\d?|py\d?|pycon|code-cell)\b", re.I)
_VAGUE_LABELS = ("", "text", "txt", "console")
# The marks of jupytext and nbconvert. A cell magic starts a cell, too.
_CELL_MARK = re.compile(r"# ?(?:%%|In ?\[[\d ]*\]:|[+-]$)")
_LARGEST = 16 * 2**20


@dataclass(frozen=True)
class Paste:
    cells: list[Cell]
    shown: tuple[str, str] | None
    """The type and message of the last error in the text's output."""


@dataclass
class _Entry:
    """A piece of code, and whether the text shows it failing."""

    line: int
    typed: list[str]
    margin: str = ""
    continuation: re.Pattern[str] | None = None
    """What starts its next line, for as long as it may have one."""
    output: list[str] = field(default_factory=list)

    @property
    def failed(self) -> bool:
        return any(text.FAILURE.match(line) or text.ERROR.match(line) for line in self.output)


def is_paste(path: Path) -> bool:
    """A program with a syntax error is none, and nor is one with prompts or fences in its docstrings."""
    try:
        if not path.is_file() or path.stat().st_size > _LARGEST:
            return False
        lines = text.read_lines(path)
    except (OSError, UserError):
        return False
    if path.suffix.lower() in _MARKDOWN_SUFFIXES:
        return True
    outside = [line for _, line in text.outside_strings(lines)]
    if text.parsed("\n".join(lines)):
        return any(line.startswith("get_ipython().") for line in outside)
    marked = any(text.PROMPT.match(line) or _FENCE.match(line) for line in outside)
    return marked or bool(text.leading_code(lines, ""))


def read_paste(path: Path) -> Paste:
    """A session goes on after an error, so the last error that the text shows is the failure."""
    lines = text.read_lines(path)
    entries = [entry for entry in _entries(lines, _blocks(path, lines)) if "".join(entry.typed).strip()]
    if not entries:
        raise UserError(f"{path}: it has no code, neither after a prompt nor in a fence")
    last_failure = max((entry.line for entry in entries if entry.failed), default=0)
    cells = [
        Cell("\n".join(entry.typed), line=entry.line, may_raise=entry.failed and entry.line < last_failure)
        for entry in entries
    ]
    output = [line for entry in entries if entry.line == last_failure for line in entry.output]
    errors = [(found["error"], found["message"]) for found in map(text.ERROR.match, output) if found]
    return Paste(cells, errors[-1] if errors else None)


def _blocks(path: Path, lines: list[str]) -> dict[int, list[str]]:
    """The code that has no prompts, by the number of its first line."""
    fenced = any(_FENCE.match(line) for _, line in text.outside_strings(lines))
    if not fenced and path.suffix.lower() not in _MARKDOWN_SUFFIXES:
        return {1: text.leading_code(lines, "")}
    from markdown_it import MarkdownIt

    blocks: dict[int, list[str]] = {}
    # As HTML, a `<details>` would hide a fence that follows it without an empty line.
    for token in MarkdownIt("commonmark", {"html": False}).parse("\n".join(lines)):
        label = token.info.strip()
        labelled = bool(_PYTHON_LABEL.match(label))
        if token.map and token.type in ("fence", "code_block") and (labelled or label in _VAGUE_LABELS):
            first = token.map[0] + (2 if token.type == "fence" else 1)
            prompted = filter(text.PROMPT.match, lines[: first - 1])
            earlier = "\n".join(itertools.chain(prompted, *blocks.values()))
            blocks[first] = text.leading_code(token.content.rstrip("\n").split("\n"), earlier, labelled)
    return blocks


def _entries(lines: list[str], blocks: dict[int, list[str]]) -> list[_Entry]:
    entries: list[_Entry] = []
    block_end = 0
    for number, line in enumerate(lines, 1):
        if blocks.get(number):
            entries += _cells(blocks[number], number)
            block_end = number + len(blocks[number])
        if number < block_end:
            continue
        if prompt := text.PROMPT.match(line):
            margin = prompt["margin"]
            dots = r" *\.\.\.: ?" if prompt["ipython"] else r"\.\.\.(?: |$)"
            entries.append(
                _Entry(number, [line[prompt.end() :]], margin, re.compile(re.escape(margin) + dots))
            )
        elif entries:
            _follow(entries[-1], line)
    return entries


def _cells(code: Sequence[str], first: int) -> Iterator[_Entry]:
    starts = [0]
    for index, line in text.outside_strings(code):
        if _CELL_MARK.match(line) or (line.startswith("%%") and not code[index - 1].startswith("%%")):
            starts.append(index)
    for start, end in itertools.pairwise([*starts, len(code)]):
        yield _Entry(first + start, list(code[start:end]))


def _follow(entry: _Entry, line: str) -> None:
    """Take a line without a prompt of its own as more of the input, or as output."""
    bare = line.removeprefix(entry.margin)
    if entry.continuation is not None:
        if dots := entry.continuation.match(line):
            entry.typed.append(line[dots.end() :])
            return
        # Code that is pasted into a terminal in one go is often echoed without the dots.
        if _goes_on(entry.typed, bare):
            entry.typed.append(bare)
            return
    entry.continuation = None
    entry.output.append(bare)


def _goes_on(typed: list[str], line: str) -> bool:
    source = "\n".join(typed)
    if text.parsed(source):
        in_block = typed[-1][:1].isspace() and bool(typed[-1].strip())
        inside = line[:1].isspace() or re.match(r"(?:else|elif|except|finally)\b", line) is not None
        return in_block and inside and text.can_become_python(f"{source}\n{line}")
    return text.can_become_python(source)
