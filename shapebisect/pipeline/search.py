"""Looks for a repro: one that is ready, in the graph, in a closer look at the run, and then in the source."""

from dataclasses import replace

from shapebisect.facts.backends import compiles
from shapebisect.failures import kind_of
from shapebisect.model.capture import Capture
from shapebisect.model.defects import contained
from shapebisect.model.graph import Graph
from shapebisect.model.reasons import (
    BudgetSpent,
    Event,
    Inherent,
    NothingFailsAlone,
    PassedAtFirst,
    Reason,
    SourceTooLong,
)
from shapebisect.pipeline.job import Found, Job, Repro
from shapebisect.pipeline.runs import look_closer
from shapebisect.reduce.graph import find_start, reduce_graph
from shapebisect.reduce.source.project import NoStart, SourceProject, SourceResult
from shapebisect.reduce.trials import OutOfTime, Trials

CANDIDATE_SECONDS, COMPILE_SECONDS = 30.0, 300.0


def search(job: Job, found: Found) -> Found:
    """With the smallest repro that was found, or with the reason for having none."""
    if reason := _why_hopeless(job, found.capture):
        return replace(found, reason=reason)
    found = _search_runs(job, found)
    if found.repro is None and not isinstance(found.reason, BudgetSpent):
        found = _search_source(job, found)
    return found


def trials_for(job: Job, capture: Capture) -> Trials:
    """With the time that a candidate for this failure may take."""
    if wait := kind_of(capture).longest_wait:
        return job.trials.with_timeout(min(job.options.timeout or wait, wait))
    is_slow = capture.failure.phase == "compile" or any(map(compiles, capture.sources.values()))
    return job.trials.with_timeout(COMPILE_SECONDS if is_slow else CANDIDATE_SECONDS)


def _why_hopeless(job: Job, capture: Capture) -> Reason | None:
    if job.tools.recorder.last_tick:  # a second run can stop just before the op that died
        return None
    if reason := kind_of(capture).why_no_repro():
        return reason
    return _why_no_source(capture) if capture.trace is None else None


def _why_no_source(capture: Capture) -> Reason | None:
    if capture.sources and capture.failure.error != "SystemExit":
        return None
    return Inherent(capture.untraced) if capture.untraced else Event.NO_EXCEPTION


def _search_runs(job: Job, found: Found) -> Found:
    """Search the recorded run, and each closer look at it that would help and is allowed."""
    purposes: list[str] = []
    while found.reason is None:
        job.keep(found)
        found = _search_graph(job, found)
        if found.repro or found.reason or job.options.source:
            break
        wanted = kind_of(found.capture).second_run(job.tools.recorder.last_tick)
        if wanted is None or wanted.purpose in purposes:
            break
        purposes.append(wanted.purpose)
        found = look_closer(job, found, wanted, runs_so_far=len(purposes))
    return found


def _search_graph(job: Job, found: Found) -> Found:
    job.observer.stage("Reducing the graph")
    kind, trials = kind_of(found.capture), trials_for(job, found.capture)

    def improve(graph: Graph) -> None:
        nonlocal found
        found = replace(found, repro=Repro.of(graph), start=found.start or graph)
        if graph.contrast and graph.by_id[graph.fault].role == "step":
            failure = replace(found.capture.failure, phase="optimizer")
            found = replace(found, capture=replace(found.capture, failure=failure))
        job.keep(found)

    try:
        with contained("reducing the graph"):
            for program in kind.ready_repros():
                if kind.matches(trials.run(program)):
                    return replace(found, repro=Repro(program))
            if not job.options.source and (problem := find_start(kind, trials, improve)):
                reduce_graph(problem, kind)
            return found
    except OutOfTime:
        return replace(found, reason=BudgetSpent(job.options.budget))
    return replace(found, reason=Event.STOPPED_BY_A_DEFECT)


def _search_source(job: Job, found: Found) -> Found:
    job.observer.stage("Reducing the source")
    capture, launch = found.capture, job.launch
    if obstacle := _why_not_source(job, found):
        return replace(found, reason=found.reason or obstacle)
    from shapebisect.reduce.source.driver import reduce_source  # libcst takes a while to import

    kind, trials, latest = kind_of(capture), trials_for(job, capture), found
    if not kind.longest_wait:  # the first candidate is the whole program
        trials = trials.with_timeout(max(trials.timeout, job.options.budget))

    def improve(result: SourceResult) -> None:
        nonlocal latest
        latest = replace(found, repro=_repro_of(result), reason=None)
        job.keep(latest)

    try:
        with contained("reducing the source"):
            return _with_source(
                found, reduce_source(SourceProject.of(launch, capture), kind, trials, improve)
            )
    except OutOfTime:
        return replace(latest, reason=BudgetSpent(job.options.budget))
    return replace(latest, reason=Event.STOPPED_BY_A_DEFECT)


def _with_source(found: Found, result: SourceResult | NoStart) -> Found:
    capture = found.capture
    if isinstance(result, NoStart) and result.too_many_lines:
        return replace(found, reason=found.reason or SourceTooLong(result.too_many_lines))
    if isinstance(result, NoStart):
        found = replace(
            found, reason=found.reason or NothingFailsAlone("" if capture.trace else capture.untraced)
        )
        is_flaky = any(isinstance(remark, PassedAtFirst) for remark in found.remarks)
        suspect = result.ran_to_its_end and capture.trace is not None and not is_flaky
        return found.remarking(Event.PASSES_UNRECORDED) if suspect else found
    if not result.standalone:
        return replace(found, reason=Event.NEEDS_THE_PROJECT)
    reason = Event.ONLY_DEAD_CODE_REMOVED if result.kept_whole else None
    return replace(found, repro=_repro_of(result), reason=reason)


def _repro_of(result: SourceResult) -> Repro:
    return Repro(result.program, None, result.places, result.holds_user_data, result.control)


def _why_not_source(job: Job, found: Found) -> Reason | None:
    kind = kind_of(found.capture)
    if reason := _why_no_source(found.capture) or kind.why_not_source():
        return reason
    if job.launch.ranks:
        return Inherent("no slice of its ops fails in one process, and its source needs a launcher")
    if (test := found.capture.failure.test) and not test.call:
        return Inherent("no slice of its ops fails, and its source needs pytest's fixtures to run")
    if job.options.source:
        return None
    if kind.source_is_risky and found.reason:
        return found.reason
    if job.launch.kind == "capture":
        return Event.CAPTURED_SOURCE_NOT_RUN
    return None if job.tools.runner.can_confine else Event.CANNOT_CONFINE
