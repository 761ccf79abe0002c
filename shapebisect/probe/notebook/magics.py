"""Turns what IPython made of a cell into text that has the cell's own line numbers."""

from __future__ import annotations

import ast
import re
from typing import Callable

# Magics whose argument or body is Python, which they run.
_RUN_ONLY_A_BODY = ("capture", "shapebisect")
_RUN_PYTHON = ("time", "timeit", "prun", *_RUN_ONLY_A_BODY)
_OPTIONS = re.compile(r"(?:\s*(?:-[a-z]*[nrpvslTD](?:\s+\S+|\d+)|-[tcqo]+|--[a-z-]+)(?=\s|$))*\s*")
_CALL = re.compile(r"(\s*)([^#]*?=\s*)?get_ipython\(\)\.(run_(?:line|cell)_magic|system|getoutput)\((.*)\)$")
_SETTING = re.compile(r"(\w+)(?:=|\s+)([^$\{]*)$")


def leading_blanks(raw: str) -> int:
    return raw[: len(raw) - len(raw.lstrip())].count("\n")


def only_wraps_body(transformed: str) -> bool:
    """Whether the cell is one call of a magic that compiles its body through the shell."""
    return bool(
        re.match(r"\s*get_ipython\(\)\.run_cell_magic\('(time|timeit|capture|shapebisect)'", transformed)
    )


def aligned(raw: str, transformed: str) -> str:
    """Put back the lines that IPython dropped: blank ones at the top, and a magic's continuations."""
    skipped = leading_blanks(raw)
    written = iter(raw.split("\n")[skipped:])
    lines = [""] * skipped
    for line in transformed.split("\n"):
        lines.append(line)
        original = next(written, "")
        if "get_ipython()." in line and "get_ipython()." not in original:
            while original.endswith("\\"):
                lines.append("")
                original = next(written, "")
    return "\n".join(lines)


def plain(transformed: str, transform: Callable[[str], str]) -> list[str]:
    """The lines of an aligned cell without IPython: magics that run Python unwrapped, others blanked."""
    lines: list[str] = []
    for line in transformed.rstrip("\n").split("\n"):
        call = _CALL.match(line)
        if call is None:
            lines.append(line)
            continue
        indent, target, method, arguments = call.groups("")
        name, argument, body = _magic(arguments) if method.endswith("magic") else ("", "", "")
        statement = _statement(name, argument, transform)
        if method == "run_cell_magic" and name in _RUN_PYTHON:
            lines += [statement, *plain(aligned(body, transform(body)), transform)]
        elif target:
            lines.append(indent + target + (statement if name in _RUN_PYTHON and statement else "None"))
        else:
            lines.append(indent + (statement or ("pass" if indent else "")))
    return lines


def _magic(arguments: str) -> tuple[str, str, str]:
    try:
        name, argument, body = (*ast.literal_eval(arguments), "")[:3]
    except (SyntaxError, ValueError, TypeError):
        return "", "", ""
    return str(name), str(argument), str(body)


def _statement(name: str, argument: str, transform: Callable[[str], str]) -> str:
    """The Python that does what the magic's own line does, if there is any."""
    if name in _RUN_PYTHON and name not in _RUN_ONLY_A_BODY:
        return plain(transform(_OPTIONS.sub("", argument, count=1)), transform)[0]
    setting = _SETTING.match(argument.strip())
    if name in ("env", "set_env") and setting:
        return "import os; os.environ[{!r}] = {!r}".format(*setting.groups())
    return ""
