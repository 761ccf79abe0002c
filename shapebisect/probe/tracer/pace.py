"""Decides how much of a step is recorded. Training repeats itself, so most of a long run need not be.

1. At first every op is recorded.
2. Once the run is steady, a model's call that is like an earlier one runs with the mode off: see `repeats`.
3. If recording the ops outside models still slows the run, only one that fails is recorded.

Whatever is unlike all before it, in its shapes, its path or its mode, has the rest of its step recorded.
"""

from __future__ import annotations

from time import perf_counter
from typing import Hashable

from .guard import Guard

STEADY_AFTER_OPS, LONG_AFTER_OPS = 4096, 40_000
LARGE_MODEL_OPS = 128
"""A smaller model costs so little that its calls are recorded until the run is long."""
SHARE_OF_A_CALL, SHARE_OF_THE_RUN = 0.015, 0.12
"""Of the time, spent behind the guard. The mode's own dispatch comes on top, and cannot be timed."""
MEASURED_OVER_OPS = 4096
STEPS_PER_SURPRISE, MOST_SURPRISES_IN_A_ROW = 20, 50
"""Where shapes never repeat, a new one is no news, and only so many steps are recorded for it."""
MOST_SEEN = 100_000


class Pace:
    def __init__(self, guard: Guard) -> None:
        self._guard = guard
        self.recorded = 0
        self.is_steady = False
        self.only_failures = False
        self.has_gaps = False
        """Some ops of this step ran unrecorded."""
        self.is_new = False
        """Something in this step is unlike all before it."""
        self._records_all = False
        self._is_costly = False
        self._seen: set[Hashable] = set()
        self._credit = STEPS_PER_SURPRISE * MOST_SURPRISES_IN_A_ROW
        self._mark = (0, 0.0, perf_counter())

    @property
    def is_routine(self) -> bool:
        """Such a step's backward is not followed node by node, and its gradients are not checked."""
        return self.has_gaps and not self.is_new

    def new_step(self, records_all: bool) -> None:
        self._records_all, self.is_new = records_all, False
        self._credit = min(self._credit + 1, STEPS_PER_SURPRISE * MOST_SURPRISES_IN_A_ROW)
        self._measure()
        self.notice_steadiness()
        self.only_failures = self.has_gaps = self._is_costly and self.is_steady

    def notice_steadiness(self) -> None:
        self.is_steady = self.recorded > STEADY_AFTER_OPS and not self._records_all

    def _measure(self) -> None:
        ops, spent, time = self._mark
        if self.recorded - ops >= MEASURED_OVER_OPS:
            self._mark = (self.recorded, self._guard.seconds, perf_counter())
            share = (self._mark[1] - spent) / (self._mark[2] - time)
            self._is_costly = self._is_costly or (share > SHARE_OF_THE_RUN and self.recorded > LONG_AFTER_OPS)

    def see(self, sight: Hashable) -> None:
        if sight not in self._seen:
            if len(self._seen) < MOST_SEEN:
                self._seen.add(sight)
            self.surprise()

    def surprise(self) -> None:
        if not self.is_new and self._credit >= STEPS_PER_SURPRISE:
            self._credit -= STEPS_PER_SURPRISE
            self.is_new, self.only_failures = True, False

    def is_worth_skipping(self, ops: int, share: float) -> bool:
        """Of a model's call that ran so many ops, and spent this share of its time on recording them."""
        return share > SHARE_OF_A_CALL and (ops >= LARGE_MODEL_OPS or self.recorded > LONG_AFTER_OPS)
