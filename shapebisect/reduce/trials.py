"""Runs candidates within a budget, and never runs one text twice."""

import time
from collections.abc import Callable, Sequence

from shapebisect.model.outcome import Outcome, Program, Runner


class OutOfTime(Exception):
    """The budget is spent."""


class Trials:
    def __init__(
        self,
        runner: Runner,
        *,
        jobs: int = 1,
        timeout: float = 60.0,
        deadline: float = float("inf"),
        on_run: Callable[[int], None] = lambda count: None,
    ) -> None:
        self.runner = runner
        self.jobs = jobs
        self.timeout = timeout
        self.deadline = deadline
        self.count = 0
        self._on_run = on_run
        self._outcomes: dict[Program, Outcome] = {}

    def run(self, program: Program) -> Outcome:
        return self.run_all([program])[0]

    def run_all(self, programs: Sequence[Program]) -> list[Outcome]:
        new = [program for program in dict.fromkeys(programs) if not self.knows(program)]
        for start in range(0, len(new), self.jobs):
            batch = new[start : start + self.jobs]
            left = self.deadline - time.monotonic()
            if left <= 0:
                raise OutOfTime
            outcomes = self.runner.run(batch, min(self.timeout, left))
            # A candidate that the budget cut short must not pass for a hang.
            if left < self.timeout and any(outcome.status == "timeout" for outcome in outcomes):
                raise OutOfTime
            self._outcomes.update(zip(batch, outcomes, strict=True))
            self.count += len(batch)
            self._on_run(self.count)
        return [self._outcomes[program] for program in programs]

    def knows(self, program: Program) -> bool:
        return program in self._outcomes
