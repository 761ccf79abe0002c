"""record → reduce → verify → explain → report."""

from dataclasses import replace
from functools import partial

from shapebisect.explain import explained
from shapebisect.model.launch import Launch
from shapebisect.model.report import Report
from shapebisect.pipeline.job import Job, Observer, Options, Result
from shapebisect.pipeline.proof import Proof
from shapebisect.pipeline.runs import first_failure
from shapebisect.pipeline.search import search
from shapebisect.pipeline.setbacks import surviving
from shapebisect.report.folder import ResultFolder

__all__ = ["Observer", "Options", "Result", "reduce"]


def reduce(launch: Launch, options: Options, folder: ResultFolder, observer: Observer) -> Result:
    with Job(launch, options, folder, observer) as job:
        try:
            return job.finish(_report(job))
        except KeyboardInterrupt:
            return job.interrupted()


def _report(job: Job) -> Report:
    job.capture = first_failure(job)
    if job.capture is None:
        return Report("passed", reason=job.why_passed())
    search(job)
    if job.best is None:
        return _explained(job)
    job.observer.stage("Verifying and explaining")
    with Proof(job) as proof:  # the fresh interpreter starts while the variants run
        report = _explained(job)
        if not proof.holds():
            proof.fall_back()
            report = _explained(job)
        return replace(report, repro_traceback=proof.traceback, native_backtrace=proof.native_backtrace())


def _explained(job: Job) -> Report:
    with surviving(job, "explaining"):
        guard = partial(surviving, job, "explaining")
        return explained(job.report(), job.case(), job.trials_for_explaining(), guard)
    return job.report()
