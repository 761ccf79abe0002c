"""Writes the job's results as they come: the log, annotations, the step summary and JUnit XML."""

import contextlib
import os
import sys
import textwrap
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from shapebisect.ci.discover import relative
from shapebisect.ci.position import file_line
from shapebisect.model.errors import UserError
from shapebisect.model.failure import Place
from shapebisect.model.job import Result, tally
from shapebisect.report import github
from shapebisect.report.markdown import one_line, printable
from shapebisect.target.interpreter import install_extra

_STYLES = {"passed": "green", "failed": "red", "error": "red", "unfinished": "yellow"}
_OUTPUT_LINES = 30


class Publisher:
    """The job's only writer to its log, which it keeps to one stream."""

    def __init__(self, names: Sequence[str], junit: Path | None) -> None:
        self._results = {name: Result(name) for name in names}
        self._junit = junit
        self._on_github = os.environ.get("GITHUB_ACTIONS") == "true"
        self._summary_file = os.environ.get("GITHUB_STEP_SUMMARY")
        self._summary = b""
        self._annotated = 0
        self._warned: set[str] = set()
        if junit:
            _check_junit(junit)
            try:
                self._write_junit(junit)
            except OSError as error:
                raise UserError(f"--junit {junit}: {error.strerror}") from None
        self._write_files()

    @property
    def results(self) -> list[Result]:
        return list(self._results.values())

    def say(self, text: str) -> None:
        self._print(github.inert(printable(text)) if self._on_github else printable(text))

    def add(self, result: Result) -> None:
        self._results[result.name] = result
        self._write_files()
        self.say(_entry(result))
        if self._on_github and result.verdict in ("failed", "error"):
            self._annotate(result)
        for suspicion in result.other_suspicions():
            self.say(one_line(f"  suspicion at {suspicion.place} [{suspicion.code}]: {suspicion.why}"))
            if self._on_github:
                self._annotate_at(suspicion.place, "warning", f"Suspicion: {suspicion.code}", suspicion.why)

    def close(self) -> None:
        table = Table("File", "Result", "Time", "Failure", box=box.SIMPLE_HEAD, show_edge=False)
        table.columns[0].overflow = "fold"
        for result in self.results:
            time = f"{result.seconds:.1f} s" if result.seconds else ""
            verdict = Text(result.verdict, _STYLES[result.verdict])
            table.add_row(Text(one_line(result.name)), verdict, time, Text(one_line(result.headline)[:100]))
        console = Console(width=None if sys.stdout.isatty() else 160)
        with console.capture() as captured:
            console.print(table)
        rows = "\n".join(row.rstrip() for row in captured.get().splitlines())
        text = f"\n{rows}\n\n{tally(self.results)}"
        self._print(github.inert(text) if self._on_github else text)

    def _annotate(self, result: Result) -> None:
        place = result.lines[0].place if result.lines else Place(result.name, 1)
        # A step shows only so many of each level.
        level = ("error", "warning", "notice")[min(self._annotated // github.SHOWN_PER_LEVEL, 2)]
        self._annotated += 1
        title = f"{result.name} {'failed' if result.verdict == 'failed' else 'could not run'}"
        self._annotate_at(place, level, title, "\n".join(result.account()))

    def _annotate_at(self, place: Place, level: str, title: str, message: str) -> None:
        file = relative(Path(place.file).absolute(), Path(os.environ.get("GITHUB_WORKSPACE", "")).resolve())
        self._print(github.annotation(level, file, file_line(place), title, message))

    def _write_files(self) -> None:
        for path, write in ((self._junit, self._write_junit), (self._summary_file, self._write_summary)):
            try:
                if path:
                    write(Path(path))
            except OSError as error:
                if str(path) not in self._warned:
                    self._warned.add(str(path))
                    self.say(f"shapebisect: cannot write {path}: {error.strerror}")

    def _write_junit(self, path: Path) -> None:
        from shapebisect.report.junit import junit_xml

        path = path.resolve()
        path.parent.mkdir(parents=True, exist_ok=True)
        draft = path.with_name(f".{path.name}.{os.getpid()}")
        draft.write_bytes(junit_xml(self.results))
        draft.replace(path)

    def _write_summary(self, path: Path) -> None:
        """Replace our own part of the summary; the step's other commands may have written theirs."""
        before = path.read_bytes() if path.exists() else b""
        others = b"".join(before.rsplit(self._summary, 1)) if self._summary else before
        ours = github.step_summary(self.results, github.SUMMARY_BYTES - len(others))
        self._summary = f"\n{ours}\n".encode()
        path.write_bytes(others + self._summary)

    def _print(self, text: str) -> None:
        encoding = sys.stdout.encoding or "utf-8"
        with contextlib.suppress(BrokenPipeError):
            print(text.encode(encoding, "replace").decode(encoding), flush=True)


def _entry(result: Result) -> str:
    head = f"{result.verdict:<7} {one_line(result.name)} ({result.seconds:.1f} s)"
    if result.verdict == "passed":
        return head
    # The bar also keeps a problem matcher from spending the step's annotations on a traceback.
    output = "\n".join(f"| {line}" for line in result.output.split("\n")[-_OUTPUT_LINES:] if result.output)
    repeats = result.verdict == "error" and result.output.count("\n") == 0
    shown = textwrap.indent(result.repro.rstrip(), "    ") or ("" if repeats else output)
    parts = ["\n".join(result.account()), shown, f"Files: {result.folder}"]
    return head + "\n" + textwrap.indent("\n\n".join(part for part in parts if part), "  ") + "\n"


def _check_junit(path: Path) -> None:
    if find_spec("junitparser") is None:
        raise UserError(f"--junit needs the notebooks extra: {install_extra('notebooks')}")
    # `--junit *.ipynb` is an easy slip.
    with contextlib.suppress(OSError):
        start = path.read_bytes()[:2000] if path.is_file() else b""
        if (path.exists() and not path.is_file()) or (start.strip() and b"<testsuite" not in start):
            raise UserError(
                one_line(f"--junit {relative(path)}: that is no JUnit file, and is left as it is")
            )
