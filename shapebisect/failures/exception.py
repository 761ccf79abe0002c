"""An exception that no other kind claims."""

import re
from functools import cached_property

from shapebisect.facts.symptoms import Symptoms
from shapebisect.failures.kind import Aspect, Kind, SecondRun
from shapebisect.failures.message import Message
from shapebisect.model.capture import Capture
from shapebisect.model.failure import gist, headline
from shapebisect.model.outcome import Outcome
from shapebisect.model.reasons import Event, Reason

_ABOUT_RANK = re.compile(
    r"\b\d-?[dD]\b|\bdim\(\)|number of (dim|sizes)|dimensional|must be a (matrix|vector)"
)


class Raised(Kind):
    @staticmethod
    def claims(capture: Capture) -> bool:
        return True

    @cached_property
    def message(self) -> Message:
        return Message.of(self.failure.message)

    def matches(self, outcome: Outcome) -> bool:
        return (
            self.raises_its_type(outcome)
            and self.message.is_kept_by(Message.of(outcome.message))
            and _misfit(outcome.message) == _misfit(self.failure.message)
        )

    def spared(self) -> set[Aspect]:
        # Other ranks would fail in the same words for other reasons.
        return {"rank"} if _ABOUT_RANK.search(headline(self.failure.message)) else set()

    def second_run(self, crash_tick: int) -> SecondRun | None:
        if self.failure.error == "CheckpointError":  # it comes of Python state, which no trace holds
            return None
        return super().second_run(crash_tick)

    def recurs_in(self, again: Capture) -> bool:
        return super().recurs_in(again) and gist(again.failure.message) == gist(self.failure.message)

    def why_no_repro(self) -> Reason | None:
        return Event.LOST_A_PEER if self.failure.lost_a_peer else None


def _misfit(message: str) -> tuple[bool, bool] | None:
    """How a returned gradient's shape is wrong: whether in its rank, and whether by being transposed."""
    shapes = Symptoms(message).gradient_shapes
    if shapes is None:
        return None
    got, wanted = shapes
    return len(got) != len(wanted), got == wanted[::-1]
