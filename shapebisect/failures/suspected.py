"""A suspicion that `--fail-on` has made a failure. Its repro asserts the fact."""

from collections.abc import Iterator
from functools import cached_property

from shapebisect.failures.kind import Aspect, Kind, Run
from shapebisect.model.capture import Capture, Trace
from shapebisect.model.graph import Graph
from shapebisect.model.outcome import Outcome
from shapebisect.model.reasons import Inherent
from shapebisect.model.suspicion import Demonstration, Suspicion
from shapebisect.render.script import render


class Suspected(Kind):
    about_values = True
    only_own_numbers = True

    @staticmethod
    def claims(capture: Capture) -> bool:
        return capture.failure.kind == "suspicion"

    @cached_property
    def demonstration(self) -> Demonstration | None:
        demonstrate = self.capture.suspicions[0].demonstrate
        return demonstrate() if demonstrate else None

    def own_explanation(self) -> list[Suspicion]:
        return [self.capture.suspicions[0]]

    def resembles(self, outcome: Outcome) -> bool:
        return self.raises_its_type(outcome)

    def shows_in(self, graph: Graph, outcome: Outcome, run: Run) -> bool:
        cure = self.demonstration.cure if self.demonstration else None
        if not self.matches(outcome):
            return False
        return cure is None or run(render(cure.apply(graph)).program).status == "passed"

    def starts(self, trace: Trace) -> Iterator[Graph]:
        if self.demonstration is not None:
            yield self.demonstration.graph

    def spared(self) -> set[Aspect]:
        if self.demonstration and self.demonstration.cure:  # it was built of just the ops at fault
            return {"ops", "values", "arguments", "rank", "plainness", "polish"}
        return {"rank"}

    def second_run(self, crash_tick: int) -> None:
        return None

    def why_not_source(self) -> Inherent:
        return Inherent("the recorded ops do not show it alone, and the script itself raises nothing")
