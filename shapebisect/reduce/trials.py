"""Runs candidates within a budget, and never runs one text twice."""

import contextlib
import math
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace

from shapebisect.model.errors import ExpectedError
from shapebisect.model.outcome import Outcome, Program, Runner


class OutOfTime(ExpectedError):
    """The budget is spent."""


class Budget:
    def __init__(self, seconds: float = math.inf) -> None:
        self._deadline = time.monotonic() + seconds

    @property
    def left(self) -> float:
        return self._deadline - time.monotonic()

    def check(self) -> None:
        if self.left <= 0:
            raise OutOfTime

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        began = time.monotonic()
        try:
            yield
        finally:
            self._deadline += time.monotonic() - began


@dataclass(frozen=True)
class Trials:
    """A copy with another timeout or budget shares the outcomes, and so the count."""

    runner: Runner
    jobs: int = 1
    timeout: float = 60.0
    budget: Budget = field(default_factory=Budget)
    on_run: Callable[[int], None] = lambda count: None
    outcomes: dict[Program, Outcome] = field(default_factory=dict, repr=False)

    @property
    def count(self) -> int:
        return len(self.outcomes)

    def with_timeout(self, seconds: float) -> "Trials":
        return replace(self, timeout=seconds)

    def run(self, program: Program) -> Outcome:
        return self.run_all([program])[0]

    def run_all(self, programs: Sequence[Program]) -> list[Outcome]:
        new = [program for program in dict.fromkeys(programs) if program not in self.outcomes]
        for start in range(0, len(new), self.jobs):
            self.budget.check()
            batch, left = new[start : start + self.jobs], self.budget.left
            outcomes = self.runner.run(batch, min(self.timeout, left))
            # A candidate that the budget cut short must not pass for a hang.
            if left < self.timeout and any(outcome.status == "timeout" for outcome in outcomes):
                raise OutOfTime
            self.outcomes.update(zip(batch, outcomes, strict=True))
            self.on_run(self.count)
        return [self.outcomes[program] for program in programs]
