"""Reduces a test that has failed, by running it again under the probe."""

import io
import os
import sys
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import pytest
from rich.console import Console

from shapebisect import pipeline
from shapebisect.ci.child import claim_folder
from shapebisect.ci.discover import relative
from shapebisect.ci.publish import Publisher
from shapebisect.ci.results import read_result
from shapebisect.model.errors import ExitCode, UserError
from shapebisect.model.job import Result
from shapebisect.model.launch import Launch
from shapebisect.report import terminal
from shapebisect.report.folder import ResultFolder

# A test is made to be run again, so it is not asked. It is the test's own error that counts, not a NaN.
_OPTIONS = pipeline.Options(budget=120, jobs=min(os.cpu_count() or 1, 4), max_runs=3, nan=False)


@dataclass(frozen=True)
class Reduced:
    summary: str
    screen: str
    result: Result | None = None
    interrupted: bool = False


class _Quiet:
    def stage(self, name: str | None) -> None: ...

    def progress(self, *, candidates: int | None = None, left: str | None = None) -> None: ...

    def say(self, text: str) -> None: ...

    def ask(self, question: str) -> None: ...


class Reducer:
    def __init__(self, config: pytest.Config, ran: list[str]) -> None:
        self._config, self._ran = config, ran
        self._cwd = config.invocation_params.dir
        self._terminal = config.pluginmanager.get_plugin("terminalreporter")

    def reduce(self, test: str) -> Reduced:
        """Whatever goes wrong here, pytest's own result stands."""
        if self._terminal is not None:
            self._terminal.write(f"\nshapebisect: reducing {test}", flush=True)
        try:
            with (
                tempfile.TemporaryDirectory(prefix="shapebisect-") as scratch,
                pytest.MonkeyPatch.context() as patch,
            ):
                patch.delenv("PYTEST_ADDOPTS", raising=False)  # `_arguments` picks from what it gave
                return self._reduce(test, Path(scratch))
        except KeyboardInterrupt:
            return Reduced("interrupted", "It was interrupted.", interrupted=True)
        except Exception as error:
            cause = str(error) if isinstance(error, UserError | OSError) else f"shapebisect failed: {error!r}"
            return Reduced(f"not reduced: {cause}", f"Not reduced: {cause}")

    def _reduce(self, test: str, scratch: Path) -> Reduced:
        out = self._cwd / self._config.getoption("shapebisect_out")
        path = claim_folder(out, test.partition("::")[2] or test)
        log = scratch / "output.log"
        for selected in self._selections(test):
            arguments = (
                *_arguments(self._config, scratch),
                *(str(self._config.rootpath / it) for it in selected),
            )
            launch = Launch("module", "pytest", arguments, Path(sys.executable), self._cwd, log)
            folder = ResultFolder(path, "")
            try:
                result = pipeline.reduce(launch, _OPTIONS, folder, _Quiet())
            finally:
                folder.release()
            if result.report.status != "passed":
                break
            (path / "report.json").unlink()
        else:
            path.rmdir()
            said = (
                "it passed when it ran again, so it fails only now and then, or only after other files' tests"
            )
            return Reduced(said, f"Not reduced: {said}.")
        if result.unsaved or result.report.failure is None:
            return Reduced(result.unsaved or "interrupted", result.unsaved, interrupted=result.interrupted)
        (path / log.name).write_bytes(log.read_bytes())
        shown = Path(relative(path, self._cwd))
        screen = io.StringIO()
        width = self._config.get_terminal_writer().fullwidth if self._terminal else None
        terminal.show(Console(file=screen, width=width), result.report, shown, folder.names(), result.advice)
        published = replace(read_result(test, ExitCode.REDUCED, path, log), folder=str(shown))
        return Reduced(str(shown), screen.getvalue().strip("\n"), published, result.interrupted)

    def _selections(self, test: str) -> Iterator[list[str]]:
        """Alone, and then after the tests of its file that ran before it."""
        yield [test]
        file = test.partition("::")[0]
        before = [it for it in self._ran[: self._ran.index(test)] if it.partition("::")[0] == file]
        if before:
            yield [*before, test]


def _arguments(config: pytest.Config, scratch: Path) -> Iterator[str]:
    """Only what a test may depend on. Other options write reports, which this run must not replace."""
    option = config.option
    yield from (f"--rootdir={config.rootpath}", f"--import-mode={option.importmode}", "--quiet")
    yield "--assert=plain"  # so that an `assert` says what it would in a repro
    if config.inipath is not None:
        yield from ("-c", str(config.inipath))
    for flag, values in (("-p", option.plugins), ("-W", option.pythonwarnings), ("-o", option.override_ini)):
        for value in values or ():
            yield from (flag, value)
    if option.runxfail:
        yield "--runxfail"
    yield from _own_options(config)
    yield from ("-o", "addopts=", "-o", "log_file=", "-o", f"cache_dir={scratch / 'cache'}")
    yield f"--basetemp={scratch / 'temporary'}"


def _own_options(config: pytest.Config) -> Iterator[str]:
    """Those that a `conftest.py` adds. pytest has no public list of them."""
    for added in config._parser._anonymous.options:
        value, flag = config.getoption(added.dest), added.names()[0]
        if value == getattr(added, "default", None) or value is None:
            continue
        if isinstance(value, bool):
            yield flag
        else:
            yield from (f"{flag}={item}" for item in (value if isinstance(value, list) else [value]))


def publish_on_github(reduced: Sequence[Reduced]) -> None:
    results = [it.result for it in reduced if it.result is not None]
    if results and os.environ.get("GITHUB_ACTIONS") == "true":
        publisher = Publisher([result.name for result in results], None)
        for result in results:
            publisher.add(result)
