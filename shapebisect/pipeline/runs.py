"""Decides when the user's program runs. It has side effects, so each run after the first needs a reason."""

import glob
import re
from pathlib import Path
from typing import Any

from shapebisect.model.capture import Capture
from shapebisect.model.failure import gist
from shapebisect.pipeline.job import Job
from shapebisect.probe.protocol import Rerun
from shapebisect.target.capture_file import read_capture, with_cause
from shapebisect.target.side_effects import files_written

MOST_RUNS = 3
WIDE_WINDOW = 200_000


def first_failure(job: Job) -> Capture | None:
    if job.launch.kind == "capture":
        path = Path(job.launch.target)
        run = glob.escape(re.sub(r"\.\d+$", "", path.stem))
        return with_cause(read_capture(path), path.parent.glob(f"{run}.child-*.capture"))
    attempts = job.options.attempts
    for attempt in range(1, attempts + 1):
        if attempt > 1:
            job.observer.say(f"It passed. Running it again: attempt {attempt} of {attempts}.")
        capture = job.recorder.run()
        if capture is not None:
            if attempt > 1:
                job.remarks.append(
                    f"The script passed {attempt - 1} time{'s' * (attempt > 2)} before it failed."
                )
            return capture
    return None


def why_look_closer(capture: Capture, last_tick: int) -> tuple[str, dict[str, Any]] | None:
    """What a second run would add, and its settings."""
    failure, trace = capture.failure, capture.trace
    if failure.kind == "signal" and last_tick:  # if it saved any values, it may have damaged them first
        return "to save the inputs of the op that dies", {
            "crash_tick": last_tick,
            "crash_signal": failure.error,
        }
    if trace is None:
        return None
    step = {"focus": failure.step or 1}
    if failure.kind == "nan":
        known = trace.fault or trace.nan_input
        return None if known else ("to see where the NaN is born", {**step, "seek_nan": True})
    if "device-side assert" in failure.message:
        return "with CUDA_LAUNCH_BLOCKING=1, to find the op that launched the failing kernel", {
            "blocking": True
        }
    if (
        trace.raiser is None
        or trace.from_statement
        or failure.error == "CheckpointError"
        or failure.kind == "hang"
    ):
        return None
    if trace.overflowed and trace.fault is None:
        return "with a wider window, since the cause lies further back", {
            "window": WIDE_WINDOW,
        }
    if trace.dozed:
        return "to record the last steps in full", step
    return "to keep the values of the failing step", step


def look_closer(job: Job) -> Capture | None:
    """Repeat the run with a closer look, if that would help and is allowed."""
    assert job.capture is not None
    wanted, before = why_look_closer(job.capture, job.recorder.last_tick), job.capture.failure
    if wanted is None:
        return None
    purpose, settings = wanted
    with job.off_the_clock():
        if purpose in job.looks or not _may_run_again(job, purpose):
            return None
    job.looks.append(purpose)
    job.observer.stage(None)
    job.observer.say(f"Running it again, from the same random state, {purpose}.")
    with job.off_the_clock():
        capture = job.recorder.run(Rerun(**settings))
    after = capture.failure if capture else None
    if (
        after is None
        or after.kind != before.kind
        or (before.kind == "exception" and gist(after.message) != gist(before.message))
    ):
        job.reason = "a second run of the script did not fail in the same way"
        return None
    if "window" in settings:
        job.remarks.append(
            "The cause lay further back than the usual window of ops, so the window was widened."
        )
    return capture


def _may_run_again(job: Job, purpose: str) -> bool:
    assert job.capture is not None
    limit, needed = job.options.max_runs, f"the script must run again {purpose}"
    if job.launch.kind == "capture":
        job.reason = f"{needed}: use `shapebisect reduce` on the script itself"
        return False
    if 1 + len(job.looks) >= min(limit or MOST_RUNS, MOST_RUNS):
        job.reason = job.reason or f"{needed}, and --max-runs does not allow that"
        return False
    if limit is not None:
        return True
    job.recorder.wind_down()
    written = files_written(job.launch.cwd, job.capture.written, job.recorder.started, job.folder.path)
    if not written:
        return True
    names = ", ".join(path.name for path in written[:3]) + (
        f" and {len(written) - 3} more" if len(written) > 3 else ""
    )
    job.observer.stage(None)
    if job.observer.ask(f"The script wrote {names}. Run it again {purpose}, and let it write again?"):
        return True
    job.reason = f"{needed}, but it wrote {names}; allow that with --max-runs {MOST_RUNS}"
    return False
