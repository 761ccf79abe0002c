"""Tells code from what people paste around it: output, tracebacks, prompts and prose."""

import ast
import builtins
import codeop
import json
import re
import textwrap
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path

from shapebisect.model.errors import UserError

PROMPT = re.compile(r"(?P<margin>[ \t]*(?:> )*)(?:>>>(?!>) ?|(?P<ipython>In \[\d+\]: ?))")
ERROR = re.compile(r"[\s>`]*(?:\w+\.)*(?P<error>\w*(?:Error|Exception)): (?P<message>.*?)`*$")
FAILURE = re.compile(
    r"\s*(?:[\w.]*(?:Error|Exception)(?::|$)|(?:Aborted|Killed)\b)"
    # Code may speak of these too, but only in a comment or a string.
    r"""|[^#'"]*(?:Traceback \(most recent call last\)"""
    r"|(?i:segmentation fault|core dumped|bus error|floating point exception))"
)
MAGIC = re.compile(
    r"^([ \t]*)(?:[\w, ]+= *)?(?:%%?[A-Za-z]|![^=\n]|get_ipython\(\)\.).*(?:(?<=\\)\n.*)*", re.M
)
# What stands between code and its output: a rule, the command that ran it, or words such as "I get:".
_INTRODUCTION = re.compile(r"\s*(?:[-=]{3,}|\$ .*|[A-Z][^=(]*:|)$")
_STATEMENT = re.compile(r"^(?:import|from|def|class) |^[\w., ]+ = ", re.M)
_MOST_ENDS_TRIED = 20


def read_lines(path: Path) -> list[str]:
    try:
        data = path.read_bytes()
    except OSError as error:
        raise UserError(f"{path}: {error.strerror}") from None
    try:
        text = data.decode(json.detect_encoding(data))
    except UnicodeDecodeError:  # Sessions that older Notepads saved have always been read.
        text = data.decode("cp1252", errors="replace")
    # A browser copies runs of spaces as no-break spaces, and a terminal pads lines, even after a backslash.
    return [line.rstrip() for line in re.split(r"\r\n?|\n", text.replace("\xa0", " "))]


def outside_strings(lines: Sequence[str]) -> Iterator[tuple[int, str]]:
    """The lines that do not start inside triple quotes, each with its index."""
    quotes = ""
    for index, line in enumerate(lines):
        if not quotes:
            yield index, line
        for found in re.findall("\"\"\"|'''", line):
            if not quotes:
                quotes = found
            elif found == quotes:
                quotes = ""


def has_magics(lines: Sequence[str]) -> bool:
    """Indented, `%name` is as likely the second line of a remainder."""
    return any(MAGIC.match(line) and not line[0].isspace() for _, line in outside_strings(lines))


def leading_code(lines: Sequence[str], earlier: str, labelled: bool = False) -> list[str]:
    """The code that the lines start with, dedented and without the output that follows it.

    `earlier` is the code before it. `labelled` lines claim to be Python, so they may have a syntax error.
    """
    ends = [index for index, line in outside_strings(lines) if PROMPT.match(line) or FAILURE.match(line)]
    candidates = [_without_introduction(lines[:end]) for end in ends[:_MOST_ENDS_TRIED]]
    for candidate in [*candidates, lines]:
        code = _dedented(candidate)
        tree = parsed("\n".join(code)) or parsed(MAGIC.sub(r"\1pass", "\n".join(code)))
        if tree is not None:
            return code if _does_something(tree, earlier) else []
    code = _dedented(candidates[0] if candidates else lines)
    return code if has_magics(code) or (labelled and _STATEMENT.search("\n".join(code))) else []


def _without_introduction(lines: Sequence[str]) -> Sequence[str]:
    end = len(lines)
    while end and _INTRODUCTION.match(lines[end - 1]):
        end -= 1
    return lines[:end]


def _dedented(lines: Sequence[str]) -> list[str]:
    return textwrap.dedent("\n".join(lines)).split("\n")


def _does_something(tree: ast.Module, earlier: str) -> bool:
    """Output such as `tensor([1.])` or `Version: 2` parses too, but uses names that no code has defined."""
    if not all(isinstance(statement, ast.Expr | ast.AnnAssign) for statement in tree.body):
        return True
    names = {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}
    return bool(names) and names <= {*vars(builtins), *re.findall(r"(?<![\w.])\w+", earlier)}


def parsed(source: str) -> ast.Module | None:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return ast.parse(source)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None


def can_become_python(source: str) -> bool:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            codeop.compile_command(source, symbol="exec")
    except (SyntaxError, ValueError, OverflowError, RecursionError, MemoryError):
        return False
    return True
