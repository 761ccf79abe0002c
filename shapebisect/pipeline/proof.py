"""Proves a repro in a fresh interpreter, in an empty folder."""

from dataclasses import replace

from shapebisect.model.outcome import Outcome
from shapebisect.pipeline.job import Job
from shapebisect.render.script import render
from shapebisect.target.run.fresh import FreshRun, native_backtrace, start_fresh

START_UP_SECONDS, PROOF_SECONDS, FLAKY_RUNS = 10.0, 600.0, 5


class Proof:
    def __init__(self, job: Job) -> None:
        assert job.capture is not None
        self.job, self.failure = job, job.capture.failure
        self.traceback = ""
        self._run = self._start()

    def __enter__(self) -> "Proof":
        return self

    def __exit__(self, *exception: object) -> None:
        self._run.cancel()

    def _start(self) -> FreshRun:
        job = self.job
        assert job.best is not None
        hang = (job.options.timeout or job.trials.timeout) + START_UP_SECONDS
        env = {"TORCHINDUCTOR_CACHE_DIR": str(job.runner.compile_cache)}
        return start_fresh(
            job.launch.python,
            job.best.program,
            hang if self.failure.kind == "hang" else PROOF_SECONDS,
            env=env,
        )

    def holds(self) -> bool:
        outcome = self._run.wait()
        if self._is_same(outcome):
            self.traceback = outcome.traceback or outcome.error
            return True
        return False

    def _is_same(self, outcome: Outcome) -> bool:
        job = self.job
        graph = job.best.graph if job.best else None
        at_its_op = graph is None or render(graph).line_of[graph.raiser] in outcome.lines
        return at_its_op and self.failure.matches(outcome)

    def fall_back(self) -> None:
        """Try it seeded, then unreduced; failing that, measure how often it fails."""
        job, best = self.job, self.job.best
        assert best is not None
        for graph in (best.graph, job.start):
            if graph is not None:
                job.adopt_graph(replace(graph, seeded=True))
                self._run = self._start()
                if self.holds():
                    if graph is not best.graph:
                        job.reason = "smaller repros failed in a warm interpreter, but not in a fresh one"
                    return
        job.adopt(best)
        failures = 0
        for _ in range(FLAKY_RUNS):
            self._run = self._start()
            failures += self.holds()
        if failures:
            job.remarks.append(f"The repro is flaky: it failed in {failures} of {FLAKY_RUNS + 1} fresh runs.")
        else:
            job.reason = "what failed in a warm interpreter does not fail in a fresh one"
            job.adopt(None)

    def native_backtrace(self) -> str:
        best = self.job.best
        if best is None or self.failure.kind != "signal":
            return ""
        return native_backtrace(self.job.launch.python, best.program, PROOF_SECONDS)
