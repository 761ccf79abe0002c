"""The result folder: repro.py, passing.py, data/, fix.patch, issue.md and report.json."""

import contextlib
import dataclasses
import itertools
import json
import os
import re
from collections.abc import Callable
from pathlib import Path

from shapebisect.model.errors import UserError
from shapebisect.model.outcome import Program
from shapebisect.model.report import Report
from shapebisect.report.data import report_json

LONGEST_STEM = 60
DEFAULT_PARENT = Path("shapebisect-out")


class ResultFolder:
    """A folder that was new or empty, and in which only what we wrote is ever replaced."""

    def __init__(self, named: Path | None, stem: str) -> None:
        self._ours: set[str] = set()
        try:
            self._made = named is None or not named.exists()
            self.path = _claim_new(re.sub(r"[^\w.-]", "_", stem)) if named is None else _claim(named)
        except OSError as error:
            raise UserError(f"cannot write to {named or DEFAULT_PARENT}: {error.strerror}") from None

    def write(self, name: str, content: str | bytes) -> None:
        """A reader sees the old file or the new one, never half of either."""
        target = self.path / name
        partial = target.with_name(f".{target.name}.partial")
        if name not in self._ours and os.path.lexists(target):
            raise UserError(f"cannot write {target}: something else has written that file meanwhile")
        self._ours.add(name)
        try:
            target.parent.mkdir(parents=True, exist_ok=True)
            partial.write_bytes(
                content.encode(errors="backslashreplace") if isinstance(content, str) else content
            )
            os.replace(partial, target)
        except OSError as error:
            with contextlib.suppress(OSError):
                partial.unlink()
            raise UserError(f"cannot write {target}: {error.strerror}") from None

    def save_programs(self, repro: Program | None, passing: Program | None = None) -> None:
        files: dict[str, str | bytes] = {}
        if repro is not None and passing is not None:
            passing = _with_own_data(passing, dict(repro.files))
        for name, program in (("passing.py", passing), ("repro.py", repro)):
            if program is not None:
                files.update([*program.files, (name, program.source)])
        for name, content in files.items():
            self.write(name, content)
        for name in self._ours - files.keys():
            with contextlib.suppress(OSError):
                (self.path / name).unlink()
                self._ours.remove(name)
                if name.startswith("data/"):
                    (self.path / "data").rmdir()

    def save(self, report: Report, issue: str | None, redact: Callable[[str], str]) -> None:
        self.save_programs(report.repro, report.passing.program if report.passing else None)
        self.save_findings(report, redact)
        if issue is not None:
            self.write("issue.md", issue)

    def save_findings(self, report: Report, redact: Callable[[str], str]) -> None:
        if report.fix and report.fix.patch:
            self.write("fix.patch", report.fix.patch.diff.encode(errors="surrogateescape"))
        self.write("report.json", json.dumps(report_json(report, redact), indent=2) + "\n")

    def names(self) -> list[str]:
        order = ("repro.py", "passing.py", "data", "fix.patch", "issue.md", "report.json")
        return [name + "/" * (name == "data") for name in order if (self.path / name).exists()]

    def release(self) -> None:
        """Give up the claim, and remove the folder if we made it and it holds nothing."""
        with contextlib.suppress(OSError):
            (self.path / ".running").unlink()
            if self._made:
                self.path.rmdir()
                if self.path.parent == DEFAULT_PARENT:
                    DEFAULT_PARENT.rmdir()


def _with_own_data(program: Program, taken: dict[str, bytes]) -> Program:
    """With other names for the files that would replace those `taken`."""
    source, files = program.source, []
    for name, content in program.files:
        if taken.get(name, content) != content:
            other = name.replace("data/", "data/passing-", 1)
            source, name = source.replace(name, other), other
        files.append((name, content))
    return dataclasses.replace(program, source=source, files=tuple(files))


def _claim(path: Path) -> Path:
    if path.exists() and (not path.is_dir() or any(path.iterdir())):
        raise UserError(f"--out {path} already exists and is not an empty folder; nothing in it was changed")
    path.mkdir(parents=True, exist_ok=True)
    (path / ".running").touch(exist_ok=False)
    return path


def _claim_new(stem: str) -> Path:
    stem = stem.strip(".")[:LONGEST_STEM] or "run"
    DEFAULT_PARENT.mkdir(exist_ok=True)
    for count in itertools.count(1):
        path = DEFAULT_PARENT / (stem if count == 1 else f"{stem}-{count}")
        try:
            path.mkdir(parents=True)
        except FileExistsError:
            continue
        return _claim(path)
    raise AssertionError
