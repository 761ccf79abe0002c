"""Puts foreign text into Markdown so that it stays text."""

import re

# Terminal escape sequences, then whatever else controls a terminal or reorders what a reader sees.
_ESCAPES = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(?:\x07|\x1b\\))")
_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_MARKUP = re.compile(r"[\\`*\[\]|~$]|(?<![^\W_])_|_(?![^\W_])")
_BLOCK_START = re.compile(r"\A(\d*)([-+=.)])(?=[-=\s]|\Z)")
# GitHub finds these after it has undone escapes: they would notify a stranger, or link to an issue.
_REFERENCE = re.compile(r"([@#])(?=\w)")


def printable(text: str) -> str:
    """The text without escape sequences and control characters; tabs and line ends stay."""
    text = _ESCAPES.sub("", text).replace("\r\n", "\n").replace("\r", "\n")
    return _CONTROLS.sub("\ufffd", text)


def one_line(text: str) -> str:
    return " ".join(printable(text).split())


def fence(text: str, language: str = "", *, verbatim: bool = False) -> str:
    """A code block that nothing in the text can close. It has no final line end.

    Code that must still run is `verbatim`: it keeps its control characters.
    """
    text = text if verbatim else printable(text)
    ticks = "`" * max(3, _longest_run_of_ticks(text) + 1)
    end = "" if text.endswith("\n") else "\n"
    return f"{ticks}{language}\n{text}{end}{ticks}"


def code(text: str) -> str:
    """A code span on one line. Not for a table's cell, where `|` ends even a span: use `inline`."""
    text = one_line(text) or " "
    ticks = "`" * (_longest_run_of_ticks(text) + 1)
    pad = " " if "`" in (text[0], text[-1]) else ""
    return f"{ticks}{pad}{text}{pad}{ticks}"


def inline(text: str) -> str:
    """Prose on one line, safe in a paragraph, a heading, a list item or a table's cell."""
    text = one_line(text).replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    text = _MARKUP.sub(r"\\\g<0>", text)
    text = _BLOCK_START.sub(r"\1\\\2", text)
    return _REFERENCE.sub("\\1\u200b", text).replace("#", "\\#")


def folded(summary: str, body: str) -> str:
    """Markdown that GitHub shows collapsed. The summary is ours, and is not escaped."""
    return f"<details>\n<summary>{summary}</summary>\n\n{body}\n\n</details>"


def _longest_run_of_ticks(text: str) -> int:
    return max(map(len, re.findall("`+", text)), default=0)
