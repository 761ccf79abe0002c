"""A loss or a gradient is NaN. The op at fault makes NaN from inputs that hold none."""

from collections.abc import Iterator
from dataclasses import replace

from shapebisect.facts.flow import opened
from shapebisect.facts.slices import is_whole, sliced, with_backward
from shapebisect.failures.kind import Kind, SecondRun
from shapebisect.model.argument import Ref
from shapebisect.model.capture import Capture, Trace
from shapebisect.model.editing import with_added
from shapebisect.model.graph import Graph
from shapebisect.model.outcome import Outcome
from shapebisect.model.reasons import Inherent
from shapebisect.probe.protocol import Rerun


class NaN(Kind):
    about_values = True
    only_own_numbers = True  # zeros make NaN in ways that the program never did

    @staticmethod
    def claims(capture: Capture) -> bool:
        return capture.failure.kind == "nan"

    def resembles(self, outcome: Outcome) -> bool:
        return self.raises_its_type(outcome)

    def starts(self, trace: Trace) -> Iterator[Graph]:
        return _nan_starts(trace, self.failure.phase)

    def second_run(self, crash_tick: int) -> SecondRun | None:
        trace = self.capture.trace
        if trace is None or trace.fault or trace.nan_input:
            return None
        return SecondRun("to see where the NaN is born", Rerun(focus=self.failure.step or 1, seek_nan=True))

    def why_not_source(self) -> Inherent:
        if self.capture.trace is not None and self.capture.trace.nan_input is not None:
            return Inherent("no op made the NaN: it came in with the data")
        return Inherent("no op, run alone, makes the NaN again")


def _nan_starts(trace: Trace, phase: str) -> Iterator[Graph]:
    if trace.fault is None:
        return
    graph = opened(trace.graph)
    fault = graph.by_id[trace.fault.id]
    origin = graph.by_id.get(trace.origin.id) if trace.origin else None
    if fault.role == "step":
        for parameter in graph.reads(fault)[:8]:
            build = graph.build_of(fault)
            assert build is not None
            alone = graph.with_op(replace(build, args=(Ref(parameter.id),)))
            yield _asserting_no_nan(sliced(alone, {fault.id}, fault), parameter.id)
        return
    # From the op that made the infinity, if there was one, to the op that made a NaN of it.
    ends = [(fault, fault)]
    if origin is not None and origin is not fault:
        ends.insert(0, (fault, origin) if phase == "backward" else (origin, fault))
    for first, last in ends:
        path = graph.between(first, last)
        piece = replace(sliced(graph, path | {fault.id}, fault), pinned=frozenset({first.id, last.id}))
        if not path or len(path) > 40 or not is_whole(piece):
            continue
        if phase != "backward":
            yield from (_asserting_no_nan(piece, value.id) for value in graph.tensors(fault.outputs)[:2])
        elif last.gradient is not None and last.outputs:
            output, gradient = last.gradient
            piece = piece.with_value(gradient, name="grad")
            piece = with_backward(
                piece, last.outputs[min(output, len(last.outputs) - 1)], gradient=Ref(gradient)
            )
            for value in (it for it in piece.inputs if it.requires_grad and it.id in fault.inputs):
                read, op = with_added(piece, "attribute", "grad", Ref(value.id), like=value)
                yield _asserting_no_nan(
                    replace(read, pinned=read.pinned | {piece.raiser, op.id}), op.outputs[0]
                )


def _asserting_no_nan(graph: Graph, value: int) -> Graph:
    flags = replace(graph.values[value], dtype="bool", requires_grad=False)
    graph, isnan = with_added(graph, "method", "isnan", Ref(value), like=flags)
    graph, found = with_added(graph, "method", "any", isnan.result, like=replace(flags, shape=()))
    graph, check = with_added(graph, "assert", "not", found.result, role="check")
    return replace(graph, raiser=check.id, pinned=graph.pinned | {isnan.id, found.id})
