"""A warning that was raised, under `--fail-on-warning` or a filter of the program's own."""

import re
from collections.abc import Iterator
from dataclasses import replace

from shapebisect.failures.exception import Raised
from shapebisect.model.argument import Call
from shapebisect.model.capture import Capture, Trace
from shapebisect.model.graph import WARNING_FILTER, Graph
from shapebisect.model.reasons import Inherent

_FIRST_WORDS = re.compile(r"(?:[A-Za-z_]+\b ?){,6}")
_OWN_FILTER = re.compile(r"""(simplefilter|filterwarnings)\(\s*(action=)?["']error""")


class Warned(Raised):
    @staticmethod
    def claims(capture: Capture) -> bool:
        return capture.failure.kind == "exception" and capture.failure.error.endswith("Warning")

    def starts(self, trace: Trace) -> Iterator[Graph]:
        words = _FIRST_WORDS.findall(self.failure.message)[0].rstrip()
        switch = Call(WARNING_FILTER, ("error", words) if words else ("error",))
        for graph in super().starts(trace):
            yield replace(graph, switches=(*graph.switches, switch))

    def why_not_source(self) -> Inherent | None:
        if any(map(_OWN_FILTER.search, self.capture.sources.values())):
            return None
        return Inherent("no recorded op gives the warning alone, and the script itself raises nothing")
