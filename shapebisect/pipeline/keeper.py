"""Keeps the best result so far on disk, and writes the last."""

import contextlib
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from shapebisect.model.environment import Environment
from shapebisect.model.errors import UserError
from shapebisect.model.graph import Op
from shapebisect.model.reasons import Defect
from shapebisect.model.report import Report, Stats
from shapebisect.pipeline.job import Found, Job, Observer
from shapebisect.pipeline.tools import PendingFacts, Prover
from shapebisect.report.filing import filing_advice, privacy_advice
from shapebisect.report.folder import ResultFolder
from shapebisect.report.issue import write_issue
from shapebisect.report.reasons import worded
from shapebisect.report.redact import Redactor
from shapebisect.target.environment import package_facts


@dataclass(frozen=True)
class Result:
    report: Report
    advice: tuple[str, ...] = ()
    interrupted: bool = False
    unsaved: str = ""
    """Why the result could not be written."""
    redact: Callable[[str], str] = str


class Keeper:
    def __init__(self, folder: ResultFolder, observer: Observer, prover: Prover) -> None:
        self.found: Found | None = None
        self.result: Result | None = None
        self._folder, self._observer, self._prover = folder, observer, prover
        self._began = time.monotonic()
        self._environment: PendingFacts | None = None

    def close(self) -> None:
        if self._environment is not None:
            self._environment.cancel()

    def keep(self, found: Found) -> None:
        self.found, repro = found, found.repro
        if self._environment is None and found.capture.environment is None:
            self._environment = self._prover.start_environment()  # it is gathered while we reduce
        with contextlib.suppress(UserError):  # `finish` tries again, and has a way out
            self._folder.save_programs(repro.program if repro else None)
        if repro is not None:
            size = len(repro.graph.ops if repro.graph else repro.program.source.splitlines())
            unit = "op" if repro.graph else "line"
            self._observer.progress(left=f"{size} {unit}" if size == 1 else f"{size} {unit}s")

    def finish(self, job: Job, report: Report, defects: Sequence[Defect], hurry: bool = False) -> Result:
        """With `hurry`, nothing is waited for."""
        capture = self.found.capture if self.found else None
        findings = (*report.findings, *map(worded, dict.fromkeys(defects)))
        report = replace(report, findings=findings)
        redact = Redactor(
            [job.launch.cwd, *map(Path, capture.roots if capture else ())], arguments=job.launch.args
        )
        issue = package = None
        if capture is not None and not capture.own_error:
            if report.blame.party not in ("user", "torch", "unclear") and not hurry:
                package = package_facts(job.launch.python, report.blame.party)
            issue = write_issue(report, self._environment_at_failure(hurry), package, redact)
        report = replace(report, stats=self._stats(job, report.stats))
        try:
            self._folder.save(report, issue.body if issue else None, redact)
        except UserError as error:
            self.result = Result(report, unsaved=str(error))
        else:
            path = self._folder.path / "issue.md"
            advice = (
                filing_advice(report, issue, package, path) if issue and not hurry else privacy_advice(report)
            )
            self.result = Result(report, tuple(advice), redact=redact)
        job.tools.recorder.wind_down()
        return self.result

    def _stats(self, job: Job, known: Stats) -> Stats:
        trace = self.found.capture.trace if self.found else None
        graph = self.found.repro.graph if self.found and self.found.repro else None
        return replace(
            known,
            script_runs=job.tools.recorder.runs,
            candidates=job.trials.count,
            seconds=round(time.monotonic() - self._began, 2),
            ops_recorded=trace.recorded if trace else 0,
            ops_left=sum(map(_is_counted, graph.ops)) if graph else 0,
        )

    def _environment_at_failure(self, hurry: bool) -> Environment | None:
        assert self.found is not None
        capture = self.found.capture
        if capture.environment is not None:
            return Environment.from_json(capture.environment)
        return self._environment.wait(capture.torch) if self._environment and not hurry else None


def _is_counted(op: Op) -> bool:
    return op.role == "backward" or (op.was is not None and op.role != "build")
