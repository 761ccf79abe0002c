"""Looks for a repro: in a failed import, the graph, a closer look at the run, and then the source."""

from dataclasses import replace

from shapebisect.facts.imports import failed_import
from shapebisect.model.capture import Capture
from shapebisect.pipeline.job import Best, Job
from shapebisect.pipeline.runs import look_closer
from shapebisect.pipeline.setbacks import surviving
from shapebisect.reduce.graph import find_start, reduce_graph
from shapebisect.reduce.imports import reduce_import
from shapebisect.reduce.trials import OutOfTime

CANDIDATE_SECONDS, COMPILE_SECONDS, HANG_SECONDS = 30.0, 300.0, 5.0


def search(job: Job) -> None:
    """Leaves the smallest repro in `job.best`, or the reason for having none in `job.reason`."""
    assert job.capture is not None
    job.start_clock()
    job.reason = "" if job.recorder.last_tick else _why_hopeless(job.capture)
    if job.reason:
        return
    try:
        if program := reduce_import(job.capture, job.trials):
            job.adopt(Best(program))
            return
        while not job.options.source and not (job.capture.trace and _reduce_graph(job)):
            closer = look_closer(job)
            if closer is None:
                break
            job.capture = closer
        if job.best is None:
            with surviving(job, "reducing the source"):
                _reduce_source(job)
    except OutOfTime:
        job.reason = f"the budget of {job.options.budget:g} s was spent"


def _why_hopeless(capture: Capture) -> str:
    if capture.failure.lost_a_peer:
        return "it only lost its connection to another rank, which failed first: reduce that rank's capture"
    if "CUDA out of memory" in capture.failure.message:
        return "running out of memory depends on all that the program holds, and not on one op"
    if capture.trace is None and (not capture.sources or capture.failure.error == "SystemExit"):
        return capture.untraced or "it ended without an exception"
    return ""


def _begin(job: Job, stage: str) -> Capture:
    capture = job.capture
    assert capture is not None
    job.observer.stage(stage)
    job.start_clock()
    compiles = (
        any("compile" in source for source in capture.sources.values()) or capture.failure.phase == "compile"
    )
    job.trials.timeout = COMPILE_SECONDS if compiles else CANDIDATE_SECONDS
    if capture.failure.kind == "hang":
        job.trials.timeout = min(job.options.timeout or HANG_SECONDS, HANG_SECONDS)
    return capture


def _reduce_graph(job: Job) -> bool:
    capture = _begin(job, "Reducing the graph")
    with surviving(job, "reducing the graph"):
        problem = find_start(capture, job.trials, job.adopt_graph)
        if problem is None:
            return False
        job.start, job.reason = problem.best, "an error of its own stopped shapebisect"
        if problem.best.contrast and problem.best.by_id[problem.best.fault].role == "step":
            job.capture = replace(capture, failure=replace(capture.failure, phase="optimizer"))
        reduce_graph(problem, capture)
        job.reason = ""
    return job.best is not None


def _reduce_source(job: Job) -> None:
    capture = _begin(job, "Reducing the source")
    obstacle = _why_not_source(job, capture)
    if obstacle:
        job.reason = job.reason or obstacle
        return
    from shapebisect.reduce.source import SourceProject, reduce_source

    if capture.failure.kind != "hang":  # The first candidate is the whole program; the limit then falls.
        job.trials.timeout = max(job.trials.timeout, job.options.budget)
    launch = job.launch
    cells = [key for key in capture.sources if "#" in key] if launch.kind in ("notebook", "capture") else []
    entry = (
        capture.entry if launch.kind in ("script", "module", "capture") else next(iter(capture.sources), "")
    )
    project = SourceProject(entry, capture.sources, launch.args, launch.cwd, tuple(cells))
    found = reduce_source(project, capture.failure, job.trials, lambda program: job.adopt(Best(program)))
    if found is None:
        tried = (
            "neither a slice of its ops nor its source"
            if capture.trace
            else f"{capture.untraced}, and no copy of its source"
        )
        job.reason = job.reason or f"{tried}, run alone, fails in the same way"
        if capture.trace and failed_import(capture) is None:
            job.remarks.append("Recording may have caused this: check that it fails without shapebisect too.")
    elif not found.standalone:
        job.reason = "the reduced source still needs the project's own files"
        job.adopt(None)
    else:
        compares = capture.failure.kind == "mismatch"
        job.reason = (
            "only what never ran was removed, as any other edit would change what is compared" * compares
        )
        job.adopt(Best(found.program, None, found.places, found.holds_user_data))


def _why_not_source(job: Job, capture: Capture) -> str:
    failure = capture.failure
    if not capture.sources or failure.error == "SystemExit":
        return capture.untraced or "it ended without an exception"
    if failure.kind == "nan":
        came_in = capture.trace is not None and capture.trace.nan_input is not None
        return (
            "no op made the NaN: it came in with the data"
            if came_in
            else "no op, run alone, makes the NaN again"
        )
    if capture.error is not None:
        return "the op, run alone, agrees with its reference"
    if job.options.source:
        return ""
    if job.reason and capture.trace and capture.trace.largest:
        return job.reason
    if job.launch.kind == "capture":
        return "no slice of the captured ops fails in the same way; --source runs the captured source"
    if not job.runner.can_confine:
        return (
            "no slice of its ops fails so, and edited code cannot be confined here; --source runs it anyway"
        )
    return ""
