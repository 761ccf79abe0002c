"""The ranks of a job meet in different collectives, or one never comes. The repro is two ranks that do so."""

from collections.abc import Iterator

from shapebisect.facts.ranks import Side, disagreement
from shapebisect.facts.symptoms import Symptoms
from shapebisect.failures.kind import Kind
from shapebisect.model.capture import Capture, Trace
from shapebisect.model.graph import Graph
from shapebisect.model.outcome import Outcome, Program
from shapebisect.model.reasons import Inherent, Reason
from shapebisect.render.ranks import two_ranks


class RanksDiffer(Kind):
    @staticmethod
    def claims(capture: Capture) -> bool:
        return bool(disagreement(capture))

    def resembles(self, outcome: Outcome) -> bool:
        """Which rank notices, and whether it aborts, times out or loses the other, is a race."""
        aborted = outcome.status == "signal" and outcome.error == "SIGABRT"
        return aborted or (outcome.status == "raised" and Symptoms(outcome.message).is_from_a_transport)

    def ready_repros(self) -> Iterator[Program]:
        first, second = self._pair()
        assert first.collective is not None
        gives_up = self.longest_wait is None
        if program := two_ranks(
            first.collective, second.collective, leaves=second.has_left, gives_up=gives_up
        ):
            yield program

    def _pair(self) -> tuple[Side, Side]:
        """The rank that failed first becomes the repro's main process, so that its failure is the repro's."""
        own = self.capture.rank.number if self.capture.rank else 0
        sides = sorted(
            disagreement(self.capture), key=lambda it: (it.collective is None, own not in it.ranks)
        )
        return sides[0], sides[1]

    def starts(self, trace: Trace) -> Iterator[Graph]:
        yield from ()

    def second_run(self, crash_tick: int) -> None:
        return None

    def why_not_source(self) -> Reason:
        return Inherent("it takes several ranks, and two that make only these calls do not fail on gloo")


class Deadlock(RanksDiffer):
    """The same, found by `--timeout` before any rank gave up."""

    ends_abruptly = True
    longest_wait = 5.0

    @staticmethod
    def claims(capture: Capture) -> bool:
        return capture.failure.kind == "hang" and RanksDiffer.claims(capture)

    def resembles(self, outcome: Outcome) -> bool:
        return outcome.status == "timeout" and "init_process_group" not in outcome.traceback
