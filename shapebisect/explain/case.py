"""All that a diagnosis may reason from: the full-size run, the reduced repro, and a way to run more."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from shapebisect.facts.flow import opened, writers_after
from shapebisect.facts.symptoms import Symptoms
from shapebisect.model.capture import Capture, Trace
from shapebisect.model.failure import Failure, Place
from shapebisect.model.graph import Graph, Op
from shapebisect.model.outcome import Program
from shapebisect.model.value import Shape, Value
from shapebisect.reduce.trials import Trials

_NO_TRACE = Trace(Graph((), {}))


@dataclass(frozen=True)
class Change:
    """One change to a repro."""

    graph: Graph
    condition: str
    """Completes "Passes ..."."""
    aspect: str = ""
    """What it changes of `value`: `dtype`, `layout`, `size` and so on. For `keyword`, that is an op."""
    value: int | None = None


class Clue(NamedTuple):
    """A line worth looking at; the higher its rank, the likelier it is the one to change."""

    rank: int
    place: Place | None
    why: str


@dataclass(frozen=True)
class Case:
    capture: Capture
    reduced: Graph | None = None
    kept_lines: Mapping[int, Place] = field(default_factory=dict)
    """The user's lines that survive in a reduced source, by their line in it."""
    repro: Program | None = None
    trials: Trials | None = None
    """None when nothing more may be run."""
    cure: Change | None = None
    edited: tuple[Place, str] | None = None
    """The kept line whose change makes a reduced source pass, and the words that complete "Passes ..."."""

    @property
    def failure(self) -> Failure:
        return self.capture.failure

    @property
    def trace(self) -> Trace:
        return self.capture.trace or _NO_TRACE

    @cached_property
    def symptoms(self) -> Symptoms:
        """For compiled code that fails in eager mode too: those of that plainer error."""
        return Symptoms(self.trace.eager_error[1] if self.trace.eager_error else self.failure.message)

    @property
    def message(self) -> str:
        return self.symptoms.headline

    @cached_property
    def graph(self) -> Graph:
        """The trace, with data flowing straight through checkpointed and compiled functions."""
        return opened(self.trace.graph, self.trace.fault)

    @cached_property
    def fault(self) -> Op | None:
        """The op at fault in the full-size run. For a mismatch it is the reduction that finds it."""
        found = self.trace.fault or self.trace.raiser
        number = self.reduced.fault if self.reduced and self.reduced.contrast else found.id if found else 0
        return self.graph.by_id.get(number) or self.trace.graph.by_id.get(number)

    @property
    def holds_body(self) -> bool:
        """Whether the op at fault is the call of a compiled or transformed function, and not an op in it."""
        fault = self.fault
        whole = fault is not None and (self.trace.graph.build_of(fault) or fault).body is not None
        return whole or (self.failure.phase == "compile" and self.trace.eager_error is None)

    @property
    def raiser(self) -> Op | None:
        return self.trace.raiser

    @cached_property
    def operands(self) -> list[Value]:
        return self.graph.tensors(dict.fromkeys(self.fault.inputs)) if self.fault else []

    @cached_property
    def earlier_shapes(self) -> list[tuple[Shape, ...]]:
        """The operands' shapes when the failing line passed. Within a step, it may serve several layers."""
        calls = [call for call in self.trace.earlier if len(call.shapes) == len(self.operands)]
        before = [call.shapes for call in calls if self.fault and call.step < self.fault.step]
        alike = len(calls) > 2 and len({call.shapes for call in calls}) == 1
        return [call.shapes for call in calls] if alike else before

    @property
    def in_backward(self) -> bool:
        return self.raiser is not None and self.raiser.role == "backward" and self.trace.fault is not None

    @cached_property
    def writers(self) -> list[Op]:
        """For an in-place error: the ops that changed what backward needed, as far as the repro agrees."""
        if not (self.fault and self.raiser and self.in_backward and "inplace operation" in self.message):
            return []
        found = writers_after(self.graph, self.fault, self.raiser)
        return [op for op in found if self.reduced is None or op.id in self.reduced.by_id]

    @cached_property
    def numbers(self) -> set[int]:
        return self.symptoms.numbers

    def name(self, value: Value, otherwise: str = "a tensor") -> str:
        return f"`{value.label}`" if value.label else otherwise

    def called(self, op: Op) -> str:
        """An op as its user knows it: a layer by its path, anything else by its name."""
        build = self.graph.build_of(op)
        path = self.graph.values[build.outputs[0]].label if build and op.role == "layer" else ""
        title = self.graph.short_title(op)
        if title == "compile":
            return "the compiled function"
        if path.isdigit():
            return f"`{title}` (layer {path})"
        return f"`{path}` ({title})" if path else f"`{title}`"

    @property
    def at_step(self) -> str:
        return f"step {self.failure.step:,}" if self.failure.step else "this call"


def shape_of(value: Value) -> str:
    return str(value.shape)


def place_of(value: Value) -> Place | None:
    return value.stack[0] if value.stack else None


def source_of(value: Value) -> Place | None:
    """Like `place_of`, but a batch is made by its dataset, and not by the loop that receives it."""
    return value.batch.item if value.batch and value.batch.item else place_of(value)
