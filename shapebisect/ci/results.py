"""Reads what a `shapebisect reduce` left behind."""

import contextlib
import json
import os
from dataclasses import replace
from pathlib import Path
from typing import Any

from msgspec import ValidationError

from shapebisect.model.errors import ExitCode
from shapebisect.model.failure import headline
from shapebisect.model.job import Result
from shapebisect.model.report import Line
from shapebisect.report.data import read_lines, read_trail
from shapebisect.report.markdown import one_line, printable
from shapebisect.target.exits import describe_ending

_TAIL_BYTES = 8000
_LONGEST_SENTENCE = 1000
_UNREADABLE = (OSError, ValueError, LookupError, TypeError, AttributeError, RecursionError, ValidationError)
_PARTIES = {"user": "Looks like a bug in this code", "torch": "Looks like a PyTorch bug"}


def read_result(name: str, exit_code: int, folder: Path, log: Path) -> Result:
    passed = exit_code == ExitCode.DID_NOT_FAIL
    result = Result(name, "passed") if passed else Result(name, "error", output=_tail(log))
    with contextlib.suppress(*_UNREADABLE):
        report = json.loads((folder / "report.json").read_bytes())
        result = replace(result, suspicions=_lines(report.get("suspicions", [])))
        return result if passed else _with_report(result, report, folder)
    if passed:
        return result
    if exit_code == ExitCode.BAD_INPUT and "shapebisect: " in result.output:
        said = result.output.rpartition("shapebisect: ")[2]
        return replace(result, headline=_sentence(said.removeprefix(f"{name}: ")))
    return replace(result, headline=f"shapebisect {describe_ending(exit_code)} and left no report")


def _with_report(result: Result, report: dict[str, Any], folder: Path) -> Result:
    failure = report["failure"]
    repro = folder / "repro.py"
    said = headline(failure["message"])
    error = failure["error"] or failure["kind"]
    return replace(
        result,
        verdict="failed",
        error=error,
        headline=_sentence(f"{error}: {said}" if said else error),
        explanation=tuple(_sentence(sentence) for sentence in _explanation(report) if sentence),
        lines=_lines(report["lines"]),
        trail=read_trail(report.get("trail")),
        repro=repro.read_text(encoding="utf-8", errors="replace") if repro.exists() else "",
    )


def _lines(written: object) -> tuple[Line, ...]:
    return tuple(replace(line, why=_sentence(line.why)) for line in read_lines(written))


def _explanation(report: dict[str, Any]) -> list[str]:
    party, why, passing = report["blame"], report.get("blame_reason"), report.get("passing")
    blame = _PARTIES.get(party, f"Looks like a bug in {party}") + (f": {why}" if why else "")
    state = {"partial": "Reduced only in part", "unreduced": "Not reduced"}.get(report["status"])
    return [
        "" if party == "unclear" else blame,
        f"Passes {passing}." if passing and not any(passing in it for it in report["findings"]) else "",
        *report["findings"],
        ": ".join(filter(None, (state, report.get("reason")))),
    ]


def _sentence(text: str) -> str:
    text = one_line(text)
    return text if len(text) <= _LONGEST_SENTENCE else text[:_LONGEST_SENTENCE] + "..."


def _tail(log: Path) -> str:
    try:
        with log.open("rb") as file:
            file.seek(max(0, file.seek(0, os.SEEK_END) - _TAIL_BYTES))
            return printable(file.read().decode(errors="replace")).strip("\n")
    except OSError:
        return ""
