"""When a graph fails as the script did, and which of two graphs is smaller."""

import math
import re
from dataclasses import replace

from shapebisect.facts.backends import BACKENDS, backend_of
from shapebisect.facts.comparison import shares_its_inputs
from shapebisect.model.argument import Call, Definition
from shapebisect.model.failure import Failure
from shapebisect.model.graph import Graph
from shapebisect.model.outcome import Outcome, Program
from shapebisect.model.value import CONTIGUOUS, ONES, RANDN, ZEROS, Layout, Value
from shapebisect.reduce.trials import Trials
from shapebisect.render.contrast import unfolded
from shapebisect.render.script import render

_DIFFERENCE = re.compile(r"[Aa]bsolute difference: (\S+)")
LEAST_SHARE_OF_DIFFERENCE = 0.05
"""A mismatch that shrinks below this share of what it was is rounding, and another failure."""


def difference(outcome: Outcome) -> float | None:
    found = _DIFFERENCE.search(outcome.message)
    return float(found[1].replace("nan", "inf")) if found else None


def _misfit(message: str) -> tuple[bool, bool] | None:
    """How a returned gradient's shape is wrong: whether in its rank, and whether by being transposed."""
    found = re.search(r"got \[(.*?)\] but expected shape compatible with \[(.*?)\]", message)
    if found is None:
        return None
    got, wanted = found[1].split(), found[2].split()
    return len(got) != len(wanted), found[1].split(", ") == found[2].split(", ")[::-1]


class GraphOracle:
    def __init__(self, failure: Failure, trials: Trials) -> None:
        self.failure = failure
        self.trials = trials
        self._least_difference: float | None = None

    def program(self, case: Graph) -> Program:
        return render(case).program

    def size(self, case: Graph) -> tuple[int, ...]:
        nodes = [node for op in case.ops for node in op.nodes]
        return (
            len(case.ops),
            sum(BACKENDS.index(backend) for op in case.ops if (backend := backend_of(case, op)) in BACKENDS),
            sum(len(node.source) for node in nodes if isinstance(node, Definition)),
            len(case.inputs),
            sum(value.numel for value in case.inputs if value.fill.kind == "data"),
            sum(math.prod(size or 1 for size in value.shape or ()) for value in case.inputs)
            + sum(abs(node) for node in nodes if type(node) is int),
            sum(len(value.shape or ()) for value in case.inputs),
            sum(map(_oddness, case.inputs)) + sum(not op.training for op in case.ops),
            sum(isinstance(region, Call) for op in case.ops for region in op.regions),
            sum(abs(it.fill.number) for it in case.inputs if type(it.fill.number) is int),
            len(self.program(case).source),
        )

    def fails(self, case: Graph, outcome: Outcome) -> bool:
        if render(case).line_of[case.raiser] not in outcome.lines:
            return False
        if self.failure.kind != "mismatch" or case.by_id[case.raiser].role != "check":
            return self.failure.matches(outcome) and _misfit(outcome.message) == _misfit(self.failure.message)
        return outcome.error == "AssertionError" and self._really_differs(case, outcome)

    def _really_differs(self, case: Graph, outcome: Outcome) -> bool:
        found = difference(outcome)
        if case.by_id[case.raiser].form != "assert" and (
            found is None or found < (self._least_difference or 0)
        ):
            return False
        if case.contrast is None:
            # Sizes of 1 make NaN of many formulas, and then any two differ.
            if not shares_its_inputs(case) or (
                found == math.inf and "difference: nan" not in self.failure.message
            ):
                return False
        elif self.trials.run(render(unfolded(case, control=True)).program).status != "passed":
            return False
        if self._least_difference is None and found is not None:
            self._least_difference = LEAST_SHARE_OF_DIFFERENCE * min(found, 1.0)
        return True

    def with_outcome(self, case: Graph, outcome: Outcome) -> Graph:
        """Note the metadata that the run saw, which a later cut will need."""
        seen = []
        for number, name in render(case).names.items():
            tensor = outcome.tensors.get(name)
            maker = case.makers.get(number)
            if (
                tensor is not None
                and maker is not None
                and not maker.renames
                and case.values[number].shape is not None
            ):
                value = case.values[number]
                if len(tensor.shape) != len(value.shape or ()) or tensor.dtype != value.dtype:
                    value = replace(value, fill=RANDN if "float" in tensor.dtype else ZEROS)
                layout = Layout.of(tensor.shape, tensor.stride)
                grad = tensor.requires_grad
                seen.append(
                    replace(
                        value.resized(tensor.shape), dtype=tensor.dtype, layout=layout, requires_grad=grad
                    )
                )
        return case.with_values(*seen)


def _oddness(value: Value) -> int:
    fill = value.fill
    odd = 0 if fill == ZEROS else 1 if fill == ONES else {"full": 2, "data": 4}.get(fill.kind, 3)
    if fill.kind == "data" and "int" in value.dtype and value.numel <= 64:
        odd += sum(int(abs(number)) for number in value.numbers())
    plain = (
        value.layout == CONTIGUOUS,
        value.dtype in ("float32", "int64"),
        value.device == "cpu",
        not value.sparse,
    )
    return odd + 4 * plain.count(False) + value.requires_grad + value.layout.gapped + (not value.leaf)
