"""record → reduce → verify → explain → fix → report. Each stage takes values and returns one."""

import contextlib
import gc
import time
from collections.abc import Iterator
from dataclasses import replace

from shapebisect.model import defects
from shapebisect.model.capture import Capture
from shapebisect.model.launch import Launch
from shapebisect.model.reasons import Defect, Event, NotAsShown, Passed
from shapebisect.model.report import Report
from shapebisect.pipeline.explaining import explain, trials_for_explaining
from shapebisect.pipeline.fixing import FirstRun, can_be_copied, with_fix
from shapebisect.pipeline.job import Found, Job, Observer, Options
from shapebisect.pipeline.keeper import Keeper, Result
from shapebisect.pipeline.late_errors import as_on_device, seen_on_cpu
from shapebisect.pipeline.privacy import without_secrets
from shapebisect.pipeline.proof import fall_back, native_backtrace, proving
from shapebisect.pipeline.runs import first_failure
from shapebisect.pipeline.search import search
from shapebisect.pipeline.suspecting import suspected
from shapebisect.pipeline.tools import Tools, check_room, open_tools
from shapebisect.reduce.trials import Budget, Trials
from shapebisect.report.folder import ResultFolder
from shapebisect.report.reasons import worded
from shapebisect.target.run.runner import open_runner

__all__ = ["Observer", "Options", "Result", "Tools", "can_fix", "fix", "open_tools", "reduce"]


def reduce(
    launch: Launch,
    options: Options,
    folder: ResultFolder,
    observer: Observer,
    *,
    tools: Tools | None = None,
    capture: Capture | None = None,
) -> Result:
    """Tools that are given stay open. With a `capture`, the program is not run to see it fail."""

    def on_run(candidates: int) -> None:
        check_room()
        observer.progress(candidates=candidates)

    with contextlib.ExitStack() as stack:
        stack.enter_context(_collecting_seldom())
        tools = tools or stack.enter_context(open_tools(launch, options.for_the_probe))
        keeper = stack.enter_context(contextlib.closing(Keeper(folder, observer, tools.prover)))
        own_errors = stack.enter_context(defects.collected())
        trials = Trials(tools.runner, options.jobs, budget=Budget(options.budget), on_run=on_run)
        job = Job(launch, options, tools, observer, trials, keeper.keep, folder.path)
        try:
            return keeper.finish(job, _report(job, capture), own_errors)
        except KeyboardInterrupt:
            tools.recorder.interrupt()
            return replace(_result_so_far(job, keeper, own_errors), interrupted=True)


def _report(job: Job, capture: Capture | None) -> Report:
    began = time.time()
    with job.trials.budget.paused():  # the script's own run is not ours to cut short
        found = Found(capture) if capture else first_failure(job)
        found, suspicions = suspected(job, found)
    first = FirstRun(began, time.time() - began)
    report = replace(_report_on(job, found), suspicions=suspicions)
    if not job.options.fix:
        return report
    return with_fix(report, job.launch, job.options, job.tools.runner, job.observer, first, job.trials.budget)


def can_fix(launch: Launch, result: Result) -> bool:
    """Whether `fix` has something to try."""
    report = result.report
    is_whole = not result.interrupted and not result.unsaved
    return is_whole and report.fix is None and bool(report.proposals) and can_be_copied(launch, report)


def fix(launch: Launch, options: Options, folder: ResultFolder, observer: Observer, result: Result) -> Report:
    """Does for a finished result what `options.fix` would have done."""
    seconds = result.report.stats.seconds
    first = FirstRun(time.time() - seconds, seconds)
    with open_runner(launch.python) as runner:
        report = with_fix(result.report, launch, options, runner, observer, first, Budget(options.budget))
    folder.save_findings(report, result.redact)
    return report


def _report_on(job: Job, found: Found | None) -> Report:
    if found is None:
        recorder = job.tools.recorder
        reason = worded(Passed(recorder.runs, job.options.compare_steps, **recorder.comparisons()))
        if job.launch.shown_error:
            reason = worded(NotAsShown(*job.launch.shown_error))
        return Report("passed", reason=reason)
    found = found.with_capture(found.capture)
    job.keep(found)
    if found.capture.own_error:
        defect = worded(Defect("recording", found.capture.own_error))
        return Report(
            "unreduced", found.capture.failure, worded(Event.STOPPED_BY_A_DEFECT), findings=(defect,)
        )
    original, on_cpu = found.capture, seen_on_cpu(job, found)
    found = search(job, on_cpu or found)
    found = without_secrets(job, found, trials_for_explaining(job, found))
    job.keep(found)
    reducing = job.trials.count
    found, report = _verify_and_explain(job, found)
    if on_cpu is not None:
        found, report = as_on_device(job, found, report, original)
    job.keep(found)
    return replace(report, stats=replace(report.stats, explaining=job.trials.count - reducing))


def _verify_and_explain(job: Job, found: Found) -> tuple[Found, Report]:
    trials = trials_for_explaining(job, found)
    if found.repro is None:
        return found, explain(job, found, trials)
    job.observer.stage("Verifying and explaining")
    with proving(job, found) as verdict:  # the fresh interpreter starts while the variants run
        report = explain(job, found, trials)
        proved = verdict()
    if proved is None:
        proved = fall_back(job, found)
        report = explain(job, proved, trials_for_explaining(job, proved))
    return proved, replace(
        report, repro_traceback=proved.traceback, native_backtrace=native_backtrace(job, proved)
    )


def _result_so_far(job: Job, keeper: Keeper, own_errors: list[Defect]) -> Result:
    if keeper.result is not None:
        return keeper.result
    if keeper.found is None:
        return Result(Report("unreduced"))
    reason = Event.INTERRUPTED_UNVERIFIED if keeper.found.repro else Event.INTERRUPTED
    return keeper.finish(
        job, explain(job, replace(keeper.found, reason=reason), None), own_errors, hurry=True
    )


@contextlib.contextmanager
def _collecting_seldom() -> Iterator[None]:
    """A trace or a syntax tree is millions of lasting objects, which the collector would keep walking."""
    usual = gc.get_threshold()
    gc.set_threshold(100_000, 20, 100)
    try:
        yield
    finally:
        gc.set_threshold(*usual)
