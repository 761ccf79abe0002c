"""The best case so far, and the only way to replace it.

A pass is a plain function of a `Problem`. It proposes cases and reads `best`; it may propose anything,
since a case is adopted only if it is strictly smaller and still fails. It must end by itself when
nothing is adopted, and should go on from where it is when something is.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from typing import Generic, Protocol, TypeVar

from shapebisect.model.defects import contained
from shapebisect.model.outcome import Outcome, Program
from shapebisect.reduce.trials import Trials

Case = TypeVar("Case")
Item = TypeVar("Item")


class Oracle(Protocol[Case]):
    """What a kind of case must say of itself to be reduced."""

    def program(self, case: Case) -> Program: ...

    def size(self, case: Case) -> tuple[int, ...]:
        """A fixed number of natural numbers, so that no descent is endless."""

    def fails(self, case: Case, outcome: Outcome) -> bool: ...

    def with_outcome(self, case: Case, outcome: Outcome) -> Case:
        """The case with whatever its run taught; it must render to the same program."""


class Problem(Generic[Case]):
    def __init__(
        self,
        start: Case,
        oracle: Oracle[Case],
        trials: Trials,
        on_best: Callable[[Case], None] = lambda case: None,
        screen: Callable[[Case], bool] = lambda case: True,
    ) -> None:
        """`screen` turns a case down before it is run."""
        self._screens = [screen]
        self._guards: list[Callable[[Case], bool]] = []
        self.best = start
        self.oracle = oracle
        self.trials = trials
        self._size = oracle.size(start)
        self._on_best = on_best

    def consider(self, case: Case | None) -> bool:
        """Adopt the case if it is smaller and still fails."""
        return self.first([case])

    def first(self, cases: Iterable[Case | None]) -> bool:
        """Adopt the first of the cases that will do. More jobs look ahead, and choose the same one."""
        smaller = (case for case in cases if case is not None and self._is_worth_running(case))
        while batch := list(islice(smaller, self.trials.jobs)):
            outcomes = self.trials.run_all([self.oracle.program(case) for case in batch])
            for case, outcome in zip(batch, outcomes, strict=True):
                if self._holds(case, outcome):
                    self._adopt(case, outcome)
                    return True
        return False

    def require(self, guard: Callable[[Case], bool], screen: Callable[[Case], bool]) -> None:
        """From now on, a case must pass the screen before it is run, and the guard once it has failed."""
        self._guards.append(guard)
        self._screens.append(screen)

    def release(self) -> None:
        """Lift all that was required."""
        del self._guards[:], self._screens[1:]

    def go_back(self, earlier: Case) -> None:
        self._adopt(earlier, self.trials.run(self.oracle.program(earlier)))

    def _is_worth_running(self, case: Case) -> bool:
        self.trials.budget.check()  # on a large case, proposing takes longer than running
        return self.oracle.size(case) < self._size and all(screen(case) for screen in self._screens)

    def _holds(self, case: Case, outcome: Outcome) -> bool:
        return self.oracle.fails(case, outcome) and all(guard(case) for guard in self._guards)

    def _adopt(self, case: Case, outcome: Outcome) -> None:
        self._size = self.oracle.size(case)
        self.best = self.oracle.with_outcome(case, outcome)
        self._on_best(self.best)

    def sweep(self, items: Iterable[Item], edits: Callable[[Case, Item], Iterable[Case | None]]) -> None:
        """For each item in turn, adopt the first of its edits to the best case that will do."""
        left = list(items)
        while left:
            origin: list[tuple[Case, int]] = []

            def proposals(left: list[Item] = left, origin: list[tuple[Case, int]] = origin) -> Iterator[Case]:
                for index, item in enumerate(left):
                    for case in edits(self.best, item):
                        if case is not None:
                            origin.append((case, index))
                            yield case

            if not self.first(proposals()):
                return
            adopted = self.oracle.program(self.best)
            index = next(index for case, index in origin if self.oracle.program(case) == adopted)
            left = left[index + 1 :]

    def drop_chunks(
        self, items: Callable[[Case], Sequence[Item]], without: Callable[[Case, Sequence[Item]], Case | None]
    ) -> None:
        """Remove items all at once, then in halves, and so on down to one by one, last first."""
        width = len(items(self.best))
        while width:
            end = len(items(self.best))
            while end > 0:
                chunk = items(self.best)[max(0, end - width) : end]
                if chunk:
                    self.consider(without(self.best, chunk))
                end = min(end - width, len(items(self.best)))
            width = min(width // 2, len(items(self.best)))

    def run(self, passes: Sequence[Callable[["Problem[Case]"], None]]) -> None:
        """Go round the passes until each has had a turn at the best case."""
        idle = turn = 0
        while idle < len(passes):
            before = self._size
            reduce = passes[turn % len(passes)]
            with contained(f"in the pass {reduce.__name__}"):
                reduce(self)
            idle = idle + 1 if self._size == before else 0
            turn += 1
