"""Decides whether edits can be tried on a copy of the program, and has them tried."""

import shutil
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path

from shapebisect.fix import Copies, fixed, not_run
from shapebisect.model.defects import contained
from shapebisect.model.fix import Fix
from shapebisect.model.launch import Launch
from shapebisect.model.report import Report
from shapebisect.pipeline.job import Observer, Options
from shapebisect.reduce.trials import Budget, Trials
from shapebisect.target.leftovers import guarded
from shapebisect.target.run.runner import WarmRunner

LEAST_SECONDS, TIMES_AS_LONG = 60.0, 4
"""A copy may take this long, or this many times as long as the program took to fail."""


@dataclass(frozen=True)
class FirstRun:
    """The user's own, which failed."""

    began: float
    seconds: float


def can_be_copied(launch: Launch, report: Report) -> bool:
    is_one_process = report.failure is not None and report.failure.test is None and not launch.ranks
    return is_one_process and launch.kind in ("script", "module", "notebook")


def with_fix(
    report: Report,
    launch: Launch,
    options: Options,
    runner: WarmRunner,
    observer: Observer,
    first: FirstRun,
    budget: Budget,
) -> Report:
    if report.failure is None:
        return report
    if not report.proposals:
        return replace(report, fix=Fix(reason="no edit was found that gets past the failure"))
    if not can_be_copied(launch, report):
        return not_run(report, launch.cwd, "only a script, module or notebook of one process can be copied")
    if first.seconds > budget.left:
        return not_run(report, launch.cwd, "the failure comes too late to reach within --budget")
    question = "Edited copies of your program cannot be confined here, and may write to your files. Run them?"
    observer.stage(None)
    if not runner.can_confine and not observer.ask(question):
        return not_run(report, launch.cwd, "a copy cannot be confined on this system, and was not allowed")
    observer.stage("Trying edits on a copy")
    scratch = Path(tempfile.mkdtemp(prefix="shapebisect-fix-")).resolve()
    with guarded(scratch), contained("proving a fix"):
        try:
            trials = Trials(runner, options.jobs, max(LEAST_SECONDS, TIMES_AS_LONG * first.seconds), budget)
            step = report.failure.step or 1
            copies = Copies(
                launch,
                trials,
                scratch,
                options.for_the_probe,
                step,
                first.began,
                runner.can_confine,
                runner.warm,
            )
            report = fixed(report, copies)
        finally:
            shutil.rmtree(scratch, ignore_errors=True)
    return report
