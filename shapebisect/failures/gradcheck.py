"""`gradcheck` finds a backward that disagrees with its forward."""

from shapebisect.failures.kind import Aspect, Kind
from shapebisect.model.capture import Capture


class FailedGradcheck(Kind):
    about_values = True

    @staticmethod
    def claims(capture: Capture) -> bool:
        return capture.failure.error == "GradcheckError"

    def spared(self) -> set[Aspect]:
        return {"rank", "plainness", "polish"}  # in float32, or at another rank, a right backward fails too
