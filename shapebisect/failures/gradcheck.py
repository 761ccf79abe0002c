"""`gradcheck` finds a backward that disagrees with its forward."""

from shapebisect.failures.kind import Aspect, Kind
from shapebisect.model.capture import Capture
from shapebisect.model.reasons import Event


class FailedGradcheck(Kind):
    about_values = True

    @staticmethod
    def claims(capture: Capture) -> bool:
        return capture.failure.error == "GradcheckError"

    def spared(self) -> set[Aspect]:
        return {"rank", "plainness", "polish"}  # in float32, or at another rank, a right backward fails too

    def why_source_stays_large(self) -> Event:
        return Event.ONLY_DEAD_CODE_REMOVED
