"""An allocation fails."""

from shapebisect.facts.symptoms import Symptoms
from shapebisect.failures.exception import Raised
from shapebisect.failures.kind import Aspect, SecondRun
from shapebisect.model.capture import Capture
from shapebisect.model.reasons import Inherent, Reason


class OutOfMemory(Raised):
    source_is_risky = True

    @staticmethod
    def claims(capture: Capture) -> bool:
        took_stock = capture.trace is not None and bool(capture.trace.memory or capture.trace.largest)
        return took_stock or Symptoms(capture.failure.message).is_out_of_device_memory

    def spared(self) -> set[Aspect]:
        # Smaller sizes would really be allocated.
        return {"sizes", "arguments", "least sizes", "rank", "plainness", "polish"}

    def second_run(self, crash_tick: int) -> SecondRun | None:
        return None  # no values would make a slice need more memory

    def why_no_repro(self) -> Reason | None:
        symptoms = Symptoms(self.failure.message)
        memory = self.capture.trace.memory if self.capture.trace else None
        is_the_last_straw = memory is not None and symptoms.bytes_wanted < memory.total
        if symptoms.is_out_of_device_memory or is_the_last_straw:
            return Inherent("running out of memory depends on all that the program holds, and not on one op")
        return None
