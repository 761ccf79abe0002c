"""Asks what looks wrong in the run that has just ended, and makes a failure of it on request."""

from dataclasses import replace

from shapebisect.explain.suspicions import suspicions_in
from shapebisect.model.capture import Capture
from shapebisect.model.defects import contained
from shapebisect.model.failure import Failure
from shapebisect.model.report import Line
from shapebisect.model.suspicion import Suspicion
from shapebisect.pipeline.job import Found, Job


def suspected(job: Job, found: Found | None) -> tuple[Found | None, tuple[Line, ...]]:
    """The failure to go on with, if there is one, and all suspicions."""
    with contained("looking for suspicions"):
        survey = job.tools.recorder.survey()
        if survey is None:
            return found, ()
        checks = job.options.checks
        suspicions = suspicions_in(survey, checks.ignore)
        if found is not None:
            found = replace(found, capture=replace(found.capture, suspicions=suspicions))
        elif failing := [it for it in suspicions if checks.fails_on(it.line.code)]:
            found = Found(_as_failure(survey, failing[0]))
        return found, tuple(suspicion.line for suspicion in suspicions)
    return found, ()


def _as_failure(survey: Capture, suspicion: Suspicion) -> Capture:
    line = suspicion.line
    failure = Failure("suspicion", "python", "AssertionError", line.code, suspicion.step, (line.place,))
    return replace(survey, failure=failure, suspicions=(suspicion,))
