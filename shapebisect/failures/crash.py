"""The interpreter dies of a signal."""

from shapebisect.failures.kind import Kind, SecondRun
from shapebisect.model.capture import Capture
from shapebisect.model.outcome import Outcome
from shapebisect.probe.protocol import Rerun


class Crash(Kind):
    ends_abruptly = True

    @staticmethod
    def claims(capture: Capture) -> bool:
        return capture.failure.kind == "signal"

    def resembles(self, outcome: Outcome) -> bool:
        return outcome.status == "signal" and outcome.error == self.failure.error

    def second_run(self, crash_tick: int) -> SecondRun | None:
        if not crash_tick:
            return super().second_run(crash_tick)
        # If it saved any values as it died, it may have damaged them first.
        rerun = Rerun(crash_tick=crash_tick, crash_signal=self.failure.error)
        return SecondRun("to save the inputs of the op that dies", rerun)
