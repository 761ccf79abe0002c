"""One use of `reduce`: its processes, its clock, and the best result so far."""

import contextlib
import shutil
import tempfile
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Protocol

from shapebisect.explain import Case, explained
from shapebisect.facts.definitions import definitions_in
from shapebisect.model.capture import Capture
from shapebisect.model.environment import Environment
from shapebisect.model.errors import UserError
from shapebisect.model.failure import Place
from shapebisect.model.graph import Graph, Op
from shapebisect.model.launch import Launch
from shapebisect.model.outcome import Program
from shapebisect.model.report import Report, Stats
from shapebisect.reduce.trials import Trials
from shapebisect.render.script import render
from shapebisect.report.filing import filing_advice
from shapebisect.report.folder import ResultFolder
from shapebisect.report.issue import write_issue
from shapebisect.report.redact import Redactor
from shapebisect.target.environment import PendingEnvironment, package_facts, start_environment
from shapebisect.target.leftovers import guarded
from shapebisect.target.record import Recorder
from shapebisect.target.run.runner import open_runner

EXPLAINING_SECONDS = 20.0
"""What explaining may take even when the budget is spent."""
LEAST_ROOM = 256 * 1024


@dataclass(frozen=True)
class Options:
    budget: float
    jobs: int
    max_runs: int | None = None
    attempts: int = 1
    timeout: float | None = None
    nan: bool = True
    compare_steps: int = 0
    source: bool = False
    own: tuple[str, ...] = ()


class Observer(Protocol):
    def stage(self, name: str | None) -> None:
        """None while the user's program has the terminal."""

    def progress(self, *, candidates: int | None = None, left: str | None = None) -> None: ...

    def say(self, text: str) -> None: ...

    def ask(self, question: str) -> bool | None:
        """None if there is no terminal to ask on."""


@dataclass(frozen=True)
class Best:
    program: Program
    graph: Graph | None = None
    lines: Mapping[int, Place] = field(default_factory=dict)
    holds_user_data: bool = False


@dataclass(frozen=True)
class Result:
    report: Report
    advice: tuple[str, ...] = ()
    interrupted: bool = False
    unsaved: str = ""
    """Why the result could not be written."""


def _check_room() -> None:
    """A candidate that cannot write its outcome would pass for one that does not fail."""
    folder = tempfile.gettempdir()
    if shutil.disk_usage(folder).free < LEAST_ROOM:
        raise UserError(f"there is no space left in {folder}: free some, or set TMPDIR")


def _is_counted(op: Op) -> bool:
    return op.role == "backward" or (op.was is not None and op.role != "build")


class Job:
    def __init__(self, launch: Launch, options: Options, folder: ResultFolder, observer: Observer) -> None:
        self.launch, self.options, self.folder, self.observer = launch, options, folder, observer
        self.capture: Capture | None = None
        self.best: Best | None = None
        self.start: Graph | None = None
        self.reason = ""
        """Why there is no repro, or why it is not as small as it could be."""
        self.remarks: list[str] = []
        self.looks: list[str] = []
        """The purpose of each run of the script after the one that failed."""
        self._began = time.monotonic()
        self._reduced_with: int | None = None
        self._environment: PendingEnvironment | None = None
        self._result: Result | None = None
        self._cleanup = contextlib.ExitStack()

    def __enter__(self) -> "Job":
        options = self.options
        with contextlib.ExitStack() as stack:
            _check_room()
            scratch = Path(tempfile.mkdtemp(prefix="shapebisect-run-")).absolute()
            stack.enter_context(guarded(scratch))
            stack.callback(shutil.rmtree, scratch, ignore_errors=True)
            settings = {"nan": options.nan, "timeout": options.timeout, "compare": options.compare_steps}
            self.recorder = Recorder(self.launch, scratch, {**settings, "own": options.own})
            stack.callback(self.recorder.interrupt)
            self.runner = stack.enter_context(
                open_runner(self.launch.python)
            )  # it warms while the script runs
            self._cleanup = stack.pop_all()
        self.trials = Trials(self.runner, jobs=options.jobs, on_run=self._ran)
        return self

    def _ran(self, candidates: int) -> None:
        _check_room()
        self.observer.progress(candidates=candidates)

    def __exit__(self, *exception: object) -> None:
        self._cleanup.close()

    def start_clock(self) -> None:
        """The budget is for reducing: the script's own run is not ours to cut short."""
        self.trials.deadline = min(self.trials.deadline, time.monotonic() + self.options.budget)
        if self._environment is None and self.capture is not None and self.capture.environment is None:
            self._environment = start_environment(self.launch.python, import_torch=False)
            self._cleanup.callback(self._environment.cancel)

    @contextlib.contextmanager
    def off_the_clock(self) -> Iterator[None]:
        began = time.monotonic()
        try:
            yield
        finally:
            self.trials.deadline += time.monotonic() - began

    def trials_for_explaining(self) -> Trials:
        self._reduced_with = self._reduced_with or self.trials.count
        self.trials.deadline = max(
            self.trials.deadline, time.monotonic() + min(EXPLAINING_SECONDS, self.options.budget)
        )
        return self.trials

    def adopt_graph(self, graph: Graph) -> None:
        holds_data = any(value.fill.kind == "data" and value.numel > 1 for value in graph.inputs)
        self.adopt(Best(render(graph).commented, graph, holds_user_data=holds_data))

    def adopt(self, best: Best | None) -> None:
        self.best = best
        with contextlib.suppress(UserError):  # `finish` tries again, and has a way out
            self.folder.save_programs(best.program if best else None)
        if best is not None:
            size = len(best.graph.ops if best.graph else best.program.source.splitlines())
            self.observer.progress(left=f"{size} {'op' if best.graph else 'line'}{'s' * (size != 1)}")

    def case(self) -> Case:
        assert self.capture is not None
        return Case(self.capture, self.best.graph, self.best.lines) if self.best else Case(self.capture)

    def report(self) -> Report:
        assert self.capture is not None
        best = self.best
        if best is None:
            return Report("unreduced", self.capture.failure, self.reason)
        return Report(
            "partial" if self.reason else "reduced",
            self.capture.failure,
            self.reason,
            best.program,
            compiled="torch.compile(" in best.program.source,
            holds_user_data=best.holds_user_data,
            holds_user_source=best.graph is None or bool(definitions_in(best.graph)),
        )

    def why_passed(self) -> str:
        runs, steps = self.recorder.runs, self.options.compare_steps
        ran = f"It ran to its end {runs} times." if runs > 1 else "It ran to its end."
        if steps:
            return f"{ran} In its first {steps} steps, no op disagreed with the reference."
        return (
            ran
            + " If it fails only now and then, try --attempts; if its results are wrong, --compare."
            * (runs == 1)
        )

    def interrupted(self) -> Result:
        self.recorder.interrupt()
        if self._result is not None:
            return replace(self._result, interrupted=True)
        if self.capture is None:
            return Result(Report("unreduced"), interrupted=True)
        self.reason = "it was interrupted" + (", and the repro is not verified" if self.best else "")
        return replace(self.finish(explained(self.report(), self.case(), None), hurry=True), interrupted=True)

    def finish(self, report: Report, hurry: bool = False) -> Result:
        capture, trials, graph = self.capture, self.trials, self.best.graph if self.best else None
        roots = [Path(root) for root in capture.roots] if capture else []
        redact = Redactor([self.launch.cwd, *roots])
        issue = package = None
        report = replace(report, findings=(*report.findings, *self.remarks))
        if capture is not None:
            if report.blame.party not in ("user", "torch", "unclear") and not hurry:
                package = package_facts(self.launch.python, report.blame.party)
            issue = write_issue(report, self._environment_of(capture, hurry), package, redact)
        stats = Stats(
            self.recorder.runs,
            trials.count,
            round(time.monotonic() - self._began, 2),
            explaining=trials.count - (self._reduced_with or trials.count),
            ops_recorded=capture.trace.recorded if capture and capture.trace else 0,
            ops_left=sum(map(_is_counted, graph.ops)) if graph else 0,
        )
        report = replace(report, stats=stats)
        try:
            self.folder.save(report, issue.body if issue else None, redact)
        except UserError as error:
            self._result = Result(report, unsaved=str(error))
        else:
            path = self.folder.path / "issue.md"
            advice = filing_advice(report, issue, package, path) if issue and not hurry else []
            self._result = Result(report, tuple(advice))
        self.recorder.wind_down()
        return self._result

    def _environment_of(self, capture: Capture, hurry: bool) -> Environment | None:
        if capture.environment is not None:  # where it failed, not where it was reduced
            return Environment.from_json(capture.environment)
        return self._environment.wait(capture.torch) if self._environment and not hurry else None
