"""All that a diagnosis may reason from: the full-size run, the reduced repro, and a way to run more."""

import ast
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

from shapebisect.explain.spots import Code
from shapebisect.facts.flow import changed_by, opened, writers_after
from shapebisect.facts.symptoms import Symptoms
from shapebisect.facts.traceback import Traceback
from shapebisect.model.capture import Capture, Trace
from shapebisect.model.failure import Failure, Place
from shapebisect.model.graph import Graph, Op
from shapebisect.model.outcome import Program
from shapebisect.model.report import Variant
from shapebisect.model.value import Shape, Value
from shapebisect.model.variables import Names
from shapebisect.reduce.trials import Trials

T = TypeVar("T")
_NO_TRACE = Trace(Graph((), {}))


@dataclass(frozen=True)
class Case:
    capture: Capture
    reduced: Graph | None = None
    kept_lines: Mapping[int, Place] = field(default_factory=dict)
    """The user's lines that survive in a reduced source, by their line in it."""
    repro: Program | None = None
    trials: Trials | None = None
    """None when nothing more may be run."""
    control: tuple[Variant, Place] | None = None
    """For a reduced comparison: the one change with which its sides agree, and the line of that change."""
    is_minimal: bool = True
    """False if the reduction was cut short, so that what the repro keeps need not be needed."""
    project: Path | None = None
    """The folder in which the program ran. None for a stored capture, which may come from elsewhere."""

    def once(self, find: Callable[["Case"], T]) -> T:
        """The result of an investigation that several causes share."""
        if find not in self._found:
            self._found[find] = find(self)
        found: T = self._found[find]
        return found

    @cached_property
    def _found(self) -> dict[object, Any]:
        return {}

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

    @cached_property
    def traceback(self) -> Traceback:
        return Traceback(self.failure.traceback)

    @cached_property
    def code(self) -> Code:
        return Code(self.capture.sources)

    @cached_property
    def graph(self) -> Graph:
        """The trace, with data flowing straight through checkpointed and compiled functions."""
        return opened(self.trace.graph, self.trace.fault)

    @cached_property
    def fault(self) -> Op | None:
        """The op at fault in the full-size run. For a mismatch it is the reduction that finds it."""
        found = self.raiser if self.symptoms.raised_after_backward else self.trace.fault or self.raiser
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

    @property
    def raised_at(self) -> Place | None:
        """The user's innermost line in the traceback."""
        return self.failure.stack[0] if self.failure.stack else None

    def names_at(self, depth: int = 0) -> Names:
        """What the variables held in one of the user's frames at the failure. The innermost is 0."""
        variables = self.trace.variables
        if depth >= min(len(variables.stack), len(variables.frames)):
            return {}
        return {**variables.globals.get(variables.stack[depth].source_key, {}), **variables.frames[depth]}

    @property
    def raised_in_users_code(self) -> bool:
        """Whether no Python of a library's was running: their line failed, or a kernel that it called."""
        at, last = self.raised_at, self.traceback.last_file
        if at is None:
            return False
        if at.cell is not None or not last:  # a cell runs under a name of the kernel's making
            return not self.traceback.last_package
        return last.endswith(at.file.lstrip("./"))

    @cached_property
    def raised_by_user(self) -> bool:
        """Whether it is the user's own `raise` or `assert`, whose words say nothing of a library."""
        call = self.code.call(self.raised_at)
        if call is not None and call.callee.startswith(("_assert", "_check")) and "torch" in call.text:
            return True
        if self.symptoms.is_from_torchscript and (scripted := self.code.statement(self.in_compiled_code)):
            return isinstance(scripted.node, ast.Raise | ast.Assert)
        statement = self.code.statement(self.raised_at)
        if statement is None or not isinstance(statement.node, ast.Raise | ast.Assert):
            return False
        if isinstance(statement.node, ast.Raise):
            return statement.node.exc is not None and self.raised_in_users_code
        return self.failure.error == "AssertionError" and self.raised_in_users_code

    @cached_property
    def in_compiled_code(self) -> Place | None:
        """The user's line that a compiler was reading. Its message gives that, and the traceback does not."""
        places = [
            self.code.index.place(key, line)
            for file, line in self.symptoms.compiled_frames
            for key in self.capture.sources
            if ("/" + file.replace("\\", "/")).endswith("/" + key)
        ]
        return places[-1] if places else None

    @property
    def tracer(self) -> str:
        """The tracer to speak of, if one is at work."""
        return "torch.jit" if self.symptoms.is_from_torchscript else self.traceback.tracer or "torch.compile"

    @property
    def is_warning(self) -> bool:
        """One that a filter has made an error."""
        return self.failure.error.endswith("Warning")

    @property
    def owner(self) -> str:
        """Whose code the failing op runs."""
        return self.fault.package if self.fault else self.traceback.last_package or "unclear"

    @property
    def owners_name(self) -> str:
        return {"torch": "PyTorch", "user": "your own code", "unclear": "a library"}.get(
            self.owner, self.owner
        )

    @property
    def has_repro(self) -> bool:
        return self.reduced is not None or bool(self.kept_lines)

    @cached_property
    def operands(self) -> list[Value]:
        return self.graph.tensors(dict.fromkeys(self.fault.inputs)) if self.fault else []

    @cached_property
    def earlier_shapes(self) -> list[tuple[Shape, ...]]:
        """The operands' shapes when the failing line passed. Within a step, it may serve several layers."""
        if self.fault is None:
            return []
        given = self.graph.tensors(self.fault.inputs)  # a tensor that is given twice is one operand
        calls = [call for call in self.trace.earlier if len(call.shapes) == len(given)]
        are_alike = len(calls) > 2 and len({call.shapes for call in calls}) == 1
        chosen = calls if are_alike else [call for call in calls if call.step < self.fault.step]
        return [tuple(call.shapes[given.index(it)] for it in self.operands) for call in chosen]

    @property
    def in_backward(self) -> bool:
        """Whether the backward of a recorded op failed."""
        is_backward = self.raiser is not None and self.raiser.role == "backward"
        return is_backward and self.trace.fault is not None and not self.symptoms.raised_after_backward

    @cached_property
    def writers(self) -> list[Op]:
        """For an in-place error: the ops that changed what backward needed, as far as the repro agrees."""
        if not (self.fault and self.raiser and self.in_backward and self.symptoms.saved_tensor_changed):
            return []
        found = writers_after(self.graph, self.fault, self.raiser)
        return [op for op in found if self.reduced is None or op.id in self.reduced.by_id]

    def overwritten_by(self, writer: Op) -> Value:
        """Which of the tensors that one of `writers` changes is the one that backward needed."""
        assert self.fault is not None
        graph = self.graph
        saved = {value.storage for value in (*graph.reads(self.fault), *graph.tensors(self.fault.outputs))}
        changed = [value for value in changed_by(graph, writer) if value.storage in saved]
        # A layer saves its weight transposed.
        return next((it for it in changed if (it.shape or ())[::-1] in self.symptoms.shapes), changed[0])

    def name(self, value: Value, otherwise: str = "a tensor") -> str:
        return f"`{value.label}`" if value.label else otherwise

    def called(self, op: Op) -> str:
        """An op as its user knows it: a layer by its path, anything else by its name."""
        build = self.graph.build_of(op)
        path = self.graph.values[build.outputs[0]].label if build and op.role == "layer" else ""
        title = self.graph.short_title(op)
        if title == "compile":
            call = self.code.call(op.place) if op.by_library else None
            return f"`{call.callee}`" if call and call.callee else "the compiled function"
        if path.isdigit():
            return f"`{title}` (layer {path})"
        return f"`{path}` ({title})" if path else f"`{title}`"

    @property
    def at_step(self) -> str:
        return f"step {self.failure.step:,}" if self.failure.step else "this call"


def place_of(value: Value) -> Place | None:
    return value.stack[0] if value.stack else None


def source_of(value: Value) -> Place | None:
    """Like `place_of`, but a batch is made by its dataset, and not by the loop that receives it."""
    return value.batch.item if value.batch and value.batch.item else place_of(value)
