"""Decides when the user's program runs. It has side effects, so each run after the first needs a reason."""

from dataclasses import replace
from pathlib import Path

from shapebisect.failures import kind_of
from shapebisect.failures.kind import SecondRun
from shapebisect.model.capture import Capture
from shapebisect.model.failure import gist
from shapebisect.model.reasons import Event, NotAsShown, PassedAtFirst, Refusal, RunRefused
from shapebisect.pipeline.job import Found, Job
from shapebisect.report.reasons import some_of
from shapebisect.target.ranks import check_launched, read_captures

MOST_RUNS = 3


def first_failure(job: Job) -> Found | None:
    if job.launch.kind == "capture":
        return Found(read_captures([*map(Path, (job.launch.target, *job.launch.more_captures))]))
    attempts = job.options.attempts
    for passes in range(attempts):
        if passes:
            job.observer.say(f"It passed. Running it again: attempt {passes + 1} of {attempts}.")
        capture = job.tools.recorder.run()
        if capture is not None:
            check_launched(job.launch, capture)
            found = Found(capture, remarks=(PassedAtFirst(passes),) if passes else ())
            return _beside_shown_error(found, job.launch.shown_error)
    return None


def _beside_shown_error(found: Found, shown: tuple[str, str] | None) -> Found:
    failure = found.capture.failure
    if shown is None or (shown[0] == failure.error and gist(failure.message).startswith(gist(shown[1]))):
        return found
    return found.remarking(NotAsShown(*shown))


def look_closer(job: Job, found: Found, wanted: SecondRun, runs_so_far: int) -> Found:
    """With the capture of another run, or else with the reason for having none."""
    with job.trials.budget.paused():  # the script's own run is not ours to cut short
        if refused := _refusal(job, found.capture, wanted.purpose, runs_so_far):
            return replace(found, reason=refused)
        job.observer.stage(None)
        job.observer.say(f"Running it again, from the same random state, {wanted.purpose}.")
        again = job.tools.recorder.run(wanted.rerun)
    if again is None or not kind_of(found.capture).recurs_in(again):
        return replace(found, reason=Event.SECOND_RUN_DIFFERS)
    found = found.with_capture(again)
    return found.remarking(Event.WINDOW_WIDENED) if wanted.rerun.window else found


def _refusal(job: Job, capture: Capture, purpose: str, runs_so_far: int) -> RunRefused | None:
    limit, recorder = job.options.max_runs, job.tools.recorder
    if job.launch.kind == "capture":
        return RunRefused(purpose, Refusal.ONLY_A_CAPTURE)
    if runs_so_far >= min(limit or MOST_RUNS, MOST_RUNS):
        return RunRefused(purpose, Refusal.TOO_MANY_RUNS)
    if limit is not None:
        return None
    names = recorder.written(capture, job.out)
    if not names:
        return None
    job.observer.stage(None)
    if job.observer.ask(
        f"The script wrote {some_of(names)}. Run it again {purpose}, and let it write again?"
    ):
        return None
    return RunRefused(purpose, Refusal.IT_WRITES, names)
