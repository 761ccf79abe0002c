"""One trial of the tool, on a failing case or a healthy script. Tests and the benchmark start here."""

import contextlib
import re
import shutil
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from corpus.case import CORPUS, Case
from corpus.checks import CHECKS, Result, fails_as
from corpus.process import Run, Setup, run
from corpus.workspace import Workspace

DID_NOT_FAIL = 3
_DEFAULT = Setup()
_UNREADABLE = (OSError, ValueError, SyntaxError, KeyError)


@dataclass(frozen=True)
class Verdict:
    run: Run
    faults: Mapping[str, str]
    """For each check, what is wrong; empty if it holds."""
    report: Mapping[str, Any] = field(default_factory=dict)
    repro: str = ""

    @property
    def failed(self) -> dict[str, str]:
        return {check: fault for check, fault in self.faults.items() if fault}

    def stat(self, name: str) -> Any:
        return self.report.get("stats", {}).get(name)


@contextlib.contextmanager
def scratch_folder() -> Iterator[Path]:
    """Outside the checkout, whose pyproject.toml would make it the project root of every case."""
    with tempfile.TemporaryDirectory(prefix="corpus-") as folder:
        yield Path(folder).resolve()


def run_case(
    case: Case, setup: Setup = _DEFAULT, *, checks: Sequence[str] = tuple(CHECKS), keep: Path | None = None
) -> Verdict:
    """Reduce a copy of the case and check the result. `keep` gets the result and the terminal's text."""
    with scratch_folder() as scratch:
        workspace = Workspace(case, scratch, setup)
        tool = workspace.reduce()
        if keep:
            _keep(keep / case.name, "terminal.txt", tool)
            shutil.rmtree(keep / case.name / "out", ignore_errors=True)
            if workspace.out.is_dir():
                shutil.copytree(workspace.out, keep / case.name / "out")

        result = Result(workspace)
        faults = {check: _apply(check, result) for check in checks}
        if tool.code:
            faults["repro"] = f"the tool: {tool.ending}"
        try:
            return Verdict(tool, faults, result.report, result.read("repro.py"))
        except _UNREADABLE:
            return Verdict(tool, faults)


def check_case_itself(case: Case, setup: Setup = _DEFAULT) -> Verdict:
    """Without the tool: does the program do what case.toml says, and is best.py a repro?"""
    with scratch_folder() as scratch:
        workspace = Workspace(case, scratch, setup)
        plain = workspace.plain()
        if case.kind == "nan" or "--compare" in case.options or (case.flaky and not plain.code):
            as_described = plain.code == 0
        elif case.entry.endswith(".ipynb"):
            as_described = bool(re.search(case.match or "DeadKernelError", plain.err))
        else:
            as_described = fails_as(case, plain)
        entry = "" if as_described else plain.ending
        return Verdict(plain, {"entry": entry, "best": Result(workspace).flaw_as_repro(case.best)})


def healthy_scripts() -> list[Path]:
    return sorted((CORPUS / "healthy").glob("*.py"))


def run_healthy(script: Path, setup: Setup = _DEFAULT, *, keep: Path | None = None) -> Verdict:
    """With and without --compare, the tool must find nothing, and leave the weights as they end alone."""
    with scratch_folder() as scratch:
        shutil.copy(script, scratch)
        alone = run([setup.python, script.name], scratch, setup)
        if alone.code or not _weights(alone):
            return Verdict(alone, {"alone": f"no weights ({alone.ending})"})
        faults = {}
        for check, options in {"healthy": [], "compare": ["--compare"]}.items():
            tool = run(
                [setup.tool, "reduce", script.name, "--python", setup.python, *options], scratch, setup
            )
            if keep:
                _keep(keep / script.stem, f"{check}.txt", tool)
            if tool.code != DID_NOT_FAIL:
                faults[check] = tool.ending
            elif suspicion := re.search(r"shapebisect: ignore\[(.*)\]", tool.out):
                faults[check] = f"it suspects {suspicion[1]}"
            else:
                faults[check] = "" if _weights(tool) == _weights(alone) else "it ends with other weights"
        return Verdict(tool, faults)


def _apply(check: str, result: Result) -> str:
    try:
        return CHECKS[check](result)
    except FileNotFoundError as error:
        return f"no {Path(error.filename).name}"
    except _UNREADABLE as error:
        return f"unreadable: {error!r}"


def _weights(ended: Run) -> set[str]:
    return set(re.findall(r"(?m)^weights ([0-9a-f]{64})$", f"{ended.out}\n{ended.err}"))


def _keep(folder: Path, name: str, ended: Run) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    (folder / name).write_text(ended.out + ended.err, encoding="utf-8")
