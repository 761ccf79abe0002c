"""When a graph fails as the script did, and which of two graphs is smaller."""

import math
from dataclasses import replace
from typing import NamedTuple

from shapebisect.facts.backends import BACKENDS, backend_of
from shapebisect.failures.kind import Kind
from shapebisect.model.argument import Call, Definition
from shapebisect.model.graph import Graph
from shapebisect.model.outcome import Outcome, Program
from shapebisect.model.value import CONTIGUOUS, ONES, RANDN, ZEROS, Layout, Value
from shapebisect.reduce.trials import Trials
from shapebisect.render.script import render


class Size(NamedTuple):
    """The order on graphs: what most burdens the reader of a repro comes first."""

    ops: int
    backends: int
    """A lighter backend of `torch.compile` is quicker, and narrows down where the bug is."""
    lifted_code: int
    inputs: int
    data: int
    """Elements of the user's own data, which a repro should not give away."""
    sizes: int
    axes: int
    oddness: int
    """Each unusual dtype, layout or value makes the reader wonder whether it matters."""
    regions: int
    fills: int
    text: int


class GraphOracle:
    def __init__(self, kind: Kind, trials: Trials) -> None:
        self.kind = kind
        self.trials = trials

    def program(self, case: Graph) -> Program:
        return render(case).program

    def size(self, case: Graph) -> Size:
        nodes = [node for op in case.ops for node in op.nodes]
        backends = [backend_of(case, op) for op in case.ops]
        elements = sum(math.prod(size or 1 for size in value.shape or ()) for value in case.inputs)
        return Size(
            ops=len(case.ops),
            backends=sum(BACKENDS.index(backend) for backend in backends if backend in BACKENDS),
            lifted_code=sum(len(node.source) for node in nodes if isinstance(node, Definition)),
            inputs=len(case.inputs),
            data=sum(value.numel for value in case.inputs if value.fill.kind == "data"),
            sizes=elements + sum(abs(node) for node in nodes if type(node) is int),
            axes=sum(len(value.shape or ()) for value in case.inputs),
            oddness=sum(map(_oddness, case.inputs)) + sum(not op.training for op in case.ops),
            regions=sum(isinstance(region, Call) for op in case.ops for region in op.regions),
            fills=sum(abs(it.fill.number) for it in case.inputs if type(it.fill.number) is int),
            text=len(self.program(case).source),
        )

    def fails(self, case: Graph, outcome: Outcome) -> bool:
        at_its_op = render(case).line_of[case.raiser] in outcome.lines
        return at_its_op and self.kind.shows_in(case, outcome, self.trials.run)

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
