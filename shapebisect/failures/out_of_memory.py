"""An allocation fails."""

from shapebisect.failures.exception import Raised
from shapebisect.failures.kind import Aspect
from shapebisect.model.capture import Capture
from shapebisect.model.reasons import Inherent, Reason


class OutOfMemory(Raised):
    source_is_risky = True

    @staticmethod
    def claims(capture: Capture) -> bool:
        return bool(capture.trace and capture.trace.largest) or _is_on_a_device(capture)

    def spared(self) -> set[Aspect]:
        # Smaller sizes would really be allocated.
        return {"sizes", "arguments", "least sizes", "rank", "plainness", "polish"}

    def why_no_repro(self) -> Reason | None:
        if _is_on_a_device(self.capture):
            return Inherent("running out of memory depends on all that the program holds, and not on one op")
        return None


def _is_on_a_device(capture: Capture) -> bool:
    return "CUDA out of memory" in capture.failure.message
