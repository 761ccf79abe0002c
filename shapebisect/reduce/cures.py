"""Checks a repro from the other side: what cures the failure at its real sizes must cure the repro.

A failure can outlive its cause. At size 1, `torch.export` objects to any dynamic axis, in the very words
it had for the layer that fixed the axis. The layer could then be cut, and the repro would show another bug.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import Generic

from shapebisect.reduce.problem import Case, Problem

MOST_CHANGES = 16


@dataclass(frozen=True)
class Change(Generic[Case]):
    """A small change that can be made to a case and to its smaller versions alike."""

    made_to: Callable[[Case], Case | None]
    """None if what it changes is gone."""
    must_pass: bool = False
    """Otherwise another error will do in a smaller case, whose sizes need no longer fit without the part."""


def keeping_cures(
    problem: Problem[Case], changes: Iterable[Change[Case]], reduce: Callable[[], None]
) -> None:
    """Reduce. If a change that cured the best case does not cure the result, go back and hold on to it."""
    real, oracle = problem.best, problem.oracle

    def cures(change: Change[Case], case: Case, must_pass: bool) -> bool:
        changed = change.made_to(case)
        if changed is None:
            return False
        outcome = problem.trials.run(oracle.program(changed))
        return outcome.status == "passed" or not (must_pass or oracle.fails(changed, outcome))

    def cures_all(wanted: list[Change[Case]], case: Case) -> bool:
        return all(cures(change, case, change.must_pass) for change in wanted)

    def can_all_be_made(wanted: list[Change[Case]], case: Case) -> bool:
        return all(change.made_to(case) is not None for change in wanted)

    suspects = list(islice(changes, MOST_CHANGES))
    while True:
        reduce()
        # The real case is slow, so it is asked only about the changes that fail on the small one.
        lost = [
            it for it in suspects if not cures_all([it], problem.best) and cures(it, real, must_pass=True)
        ]
        if not lost:
            return
        suspects = [it for it in suspects if it not in lost]
        problem.require(partial(cures_all, lost), partial(can_all_be_made, lost))
        problem.go_back(real)
