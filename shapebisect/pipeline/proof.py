"""Proves a repro in a fresh interpreter, in an empty folder."""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import replace

from shapebisect.facts.ranks import disagreement
from shapebisect.failures import kind_of
from shapebisect.model.reasons import Event, Flaky
from shapebisect.pipeline.job import Found, Job, Repro
from shapebisect.render.script import render

START_UP_SECONDS, PROOF_SECONDS, FLAKY_RUNS = 10.0, 600.0, 5


@contextlib.contextmanager
def proving(job: Job, found: Found) -> Iterator[Callable[[], Found | None]]:
    """Starts the proof. Gives a function that waits for it, and returns None if it does not hold."""
    repro, kind = found.repro, kind_of(found.capture)
    assert repro is not None
    timeout = PROOF_SECONDS
    if kind.longest_wait:
        timeout = (job.options.timeout or kind.longest_wait) + START_UP_SECONDS
    run = job.tools.prover.start(repro.program, timeout)

    def verdict() -> Found | None:
        outcome, graph = run.wait(), repro.graph
        at_its_op = graph is None or render(graph).line_of[graph.raiser] in outcome.lines
        if at_its_op and kind.matches(outcome):
            return replace(found, traceback=outcome.traceback or outcome.error)
        return None

    try:
        yield verdict
    finally:
        run.cancel()


def fall_back(job: Job, found: Found) -> Found:
    """For a repro whose proof failed: try it seeded, then unreduced; then measure how often it fails."""
    assert found.repro is not None
    for graph, reason in ((found.repro.graph, found.reason), (found.start, Event.SMALLER_ONLY_WHEN_WARM)):
        if graph is not None:
            seeded = replace(found, repro=Repro.of(replace(graph, seeded=True)), reason=reason)
            if proved := _proved(job, seeded):
                return proved
    failures = [proved for _ in range(FLAKY_RUNS) if (proved := _proved(job, found))]
    if failures:
        return failures[-1].remarking(Flaky(len(failures), FLAKY_RUNS + 1))
    return replace(found, repro=None, reason=Event.ONLY_WHEN_WARM)


def native_backtrace(job: Job, found: Found) -> str:
    if found.repro is None or found.capture.failure.kind != "signal" or disagreement(found.capture):
        return ""
    return job.tools.prover.native_backtrace(found.repro.program, PROOF_SECONDS)


def _proved(job: Job, found: Found) -> Found | None:
    with proving(job, found) as verdict:
        return verdict()
