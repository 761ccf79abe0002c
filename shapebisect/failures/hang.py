"""Nothing progresses within `--timeout`."""

from shapebisect.failures.kind import Aspect, Kind
from shapebisect.model.capture import Capture
from shapebisect.model.outcome import Outcome


class Hang(Kind):
    ends_abruptly = True
    longest_wait = 5.0

    @staticmethod
    def claims(capture: Capture) -> bool:
        return capture.failure.kind == "hang"

    def resembles(self, outcome: Outcome) -> bool:
        return outcome.status == "timeout"

    def spared(self) -> set[Aspect]:
        return {"least sizes", "rank", "polish"}  # each candidate that still hangs costs a whole wait

    def second_run(self, crash_tick: int) -> None:
        return None
