"""The repro to try: a result folder, whose failure is known, or a script, whose failure is not."""

import json
import re
import tokenize
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path

from shapebisect.failures import kind_of
from shapebisect.model.errors import UserError
from shapebisect.model.failure import Failure
from shapebisect.model.outcome import Outcome, Program
from shapebisect.report.markdown import printable
from shapebisect.report.redact import Redactor
from shapebisect.target.validation import build

_SECONDS = 300.0
_SECONDS_FOR_A_HANG = 60.0
# An assert names its file as the build machine saw it, and that differs from release to release.
_FILE = re.compile(r"""(?:<path>|[\w.+-]*(?:/[\w.+-]+)+)(?:/[\w.+-]+)*""")


@dataclass(frozen=True)
class Subject:
    program: Program
    failure: Failure | None = None
    issue: Path | None = None

    @property
    def default_timeout(self) -> float:
        return _SECONDS_FOR_A_HANG if self.failure and self.failure.kind == "hang" else _SECONDS


def same_failure(failure: Failure, outcome: Outcome) -> bool:
    if failure.kind == "hang":
        # A run that is still importing torch when its time is up has not reached the hang.
        return outcome.status == "timeout" and "importlib._bootstrap" not in outcome.traceback
    redact = Redactor()

    def portable(message: str) -> str:
        return _FILE.sub("<path>", redact(printable(message)))

    expected = replace(failure, message=portable(failure.message))
    return kind_of(expected).resembles(replace(outcome, message=portable(outcome.message)))


def load_subject(path: Path) -> Subject:
    try:
        return _result(path) if path.is_dir() else _script(path)
    except OSError as error:
        raise UserError(f"cannot read {error.filename or path}: {error.strerror}") from error


def _result(folder: Path) -> Subject:
    if not (folder / "report.json").is_file():
        raise UserError(f"{folder} is not a result folder: it has no report.json")
    if not (folder / "repro.py").is_file():
        raise UserError(f"{folder} holds no repro.py, so there is nothing to run")
    program = Program(_source(folder / "repro.py"), _contents(folder, folder.glob("data/**/*")))
    issue = folder / "issue.md"
    return Subject(program, _failure(folder / "report.json"), issue if issue.is_file() else None)


def _script(script: Path) -> Subject:
    if script.suffix.lower() == ".ipynb":
        raise UserError(f"{script} is a notebook: reduce it first, and name the result folder")
    source = _source(script)
    # Only the files that it names: beside a script, `data/` may be a whole data set.
    named = (file for file in script.parent.glob("data/*") if f"data/{file.name}" in source)
    return Subject(Program(source, _contents(script.parent, named)))


def _source(script: Path) -> str:
    try:
        with tokenize.open(script) as file:
            source = file.read()
    except (SyntaxError, UnicodeDecodeError) as error:
        raise UserError(f"{script} is not Python source: {error}") from error
    # It is written out as UTF-8, whatever it declared.
    return re.sub(r"\A((?:#.*\n)??#.*?coding[:=] *)[\w.-]+", r"\1utf-8", source)


def _contents(folder: Path, files: Iterable[Path]) -> tuple[tuple[str, bytes], ...]:
    return tuple((file.relative_to(folder).as_posix(), file.read_bytes()) for file in files if file.is_file())


def _failure(report: Path) -> Failure:
    try:
        data = json.loads(report.read_bytes())
        if data["schema"] != 1:
            raise UserError(f"{report} is of another format than this shapebisect reads: upgrade it")
        return build(Failure, data["failure"])
    except (LookupError, TypeError, ValueError, RecursionError) as error:
        raise UserError(f"{report} is damaged, or names no failure") from error
