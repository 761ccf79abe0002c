"""One rank raises in something that needs a process group: DDP, a DTensor or a collective."""

import itertools
from collections.abc import Iterator

from shapebisect.facts.symptoms import Symptoms
from shapebisect.failures.exception import Raised
from shapebisect.model.capture import Capture, Trace
from shapebisect.model.graph import Graph
from shapebisect.model.outcome import Outcome, Program
from shapebisect.render.ranks import DataParallel, in_a_group_of_one


class NeedsGroup(Raised):
    @staticmethod
    def claims(capture: Capture) -> bool:
        if capture.rank is None or capture.trace is None or capture.failure.kind != "exception":
            return False
        return bool(capture.rank.calling) or any(it.placements for it in capture.trace.graph.values.values())

    def starts(self, trace: Trace) -> Iterator[Graph]:
        for graph in super().starts(trace):
            yield graph
            yield in_a_group_of_one(graph)


class InDataParallel(Raised):
    """DDP's reducer raises over how it is used, so any model will do."""

    @staticmethod
    def claims(capture: Capture) -> bool:
        return capture.rank is not None and capture.rank.replica is not None

    def matches(self, outcome: Outcome) -> bool:
        """The rest of the message lists the model's own parameters."""
        return self.resembles(outcome)

    def ready_repros(self) -> Iterator[Program]:
        return (use.program for use in self.uses())

    def uses(self) -> Iterator[DataParallel]:
        """The plainest first, and with nothing that the program did not have."""
        assert self.capture.rank is not None and self.capture.rank.replica is not None
        replica = self.capture.rank.replica
        unused = [it.name for it in replica.numbered(Symptoms(self.failure.message).unused_parameters)]
        layer = next((part for name in unused for part in name.split(".")[-2::-1] if part.isidentifier()), "")
        accumulates = any("no_sync" in text or "accumul" in text for text in self.capture.sources.values())
        for count in range(len(replica.options) + 1):
            for options, no_sync, steps in itertools.product(
                itertools.combinations(replica.options.items(), count), sorted({False, accumulates}), (1, 2)
            ):
                yield DataParallel(dict(options), layer or ("spare" if unused else ""), no_sync, steps)
