"""A kernel fails on a device, and some later op reports it."""

from collections.abc import Iterator
from dataclasses import replace

from shapebisect.facts.symptoms import Symptoms
from shapebisect.failures.kind import Kind, SecondRun
from shapebisect.failures.slicing import failing_slices
from shapebisect.model.capture import Capture, Trace
from shapebisect.model.editing import with_added
from shapebisect.model.graph import Graph
from shapebisect.model.outcome import Outcome
from shapebisect.probe.protocol import Rerun

SYNCHRONIZE = "torch.cuda.synchronize"


class LateError(Kind):
    """Its type and words depend on which op happens to meet it, so any such error counts as the same."""

    source_is_risky = True

    @staticmethod
    def claims(capture: Capture) -> bool:
        return Symptoms(capture.failure.message).is_late

    def matches(self, outcome: Outcome) -> bool:
        return outcome.status == "raised" and Symptoms(outcome.message).may_be_late

    def resembles(self, outcome: Outcome) -> bool:
        """Its repro may be the one for the CPU, which names the index."""
        return self.matches(outcome) or Symptoms(outcome.message).is_about_range

    def starts(self, trace: Trace) -> Iterator[Graph]:
        if not trace.blocking:  # the op that raised is only a bystander
            return
        for piece in failing_slices(trace, self.failure.message):
            waiting, wait = with_added(piece, "call", SYNCHRONIZE)
            yield replace(waiting, raiser=wait.id, pinned=piece.pinned | {piece.raiser})

    def second_run(self, crash_tick: int) -> SecondRun | None:
        if self.capture.trace is None or self.capture.trace.blocking:
            return None
        purpose = "with CUDA_LAUNCH_BLOCKING=1, to find the op that launched the failing kernel"
        return SecondRun(purpose, Rerun(blocking=True))

    def recurs_in(self, again: Capture) -> bool:
        return Symptoms(again.failure.message).may_be_late
