"""Finds the op at fault in a run that has failed, and gathers what is still alive around it."""

from __future__ import annotations

import contextlib
import os
from types import FrameType
from typing import Any

from torch import Tensor

from ..places import USER, frames_of, line_of
from .export import Exporter, ancestry, relevant
from .loaders import item_forms
from .recorder import Recorder
from .records import Construct, Op, Value, inputs_of, values_in
from .regions import reentered, switches
from .spelling import instructions_from
from .statement import Statements
from .training import parameters_of

NEAREST_OPS, SMALL_ELEMENTS, EARLIER_CALLS, LARGEST = 100, 1 << 16, 200, 5
_CALLS_BACK = ("traced", "_trace")
_DATA_FOLDER = os.path.join("torch", "utils", "data")


def op_frames(frames: list[tuple[FrameType, int]]) -> list[FrameType]:
    """The recorder's frames of the ops that were running, outermost first; none if plain Python was."""
    found: list[FrameType] = []
    inside_op = False
    for frame, _ in frames:
        if frame.f_code is Recorder.run.__code__:
            found.append(frame)
            inside_op = True
            if frame.f_locals["form"] == "backward":
                break
        elif frame.f_code.co_name in _CALLS_BACK and frame.f_globals.get("__package__") == __package__:
            inside_op = False
    return found if inside_op else []


class PostMortem:
    def __init__(
        self, tracer: Any, failure: dict[str, Any], frames: Any, error: Any, facts: dict[str, Any]
    ) -> None:
        self.tracer, self.failure, self.frames, self.error, self.facts = tracer, failure, frames, error, facts
        self.recorder: Recorder = tracer.recorder
        self.places = tracer.session.places
        self.out = Exporter(self.places, tracer.layers.paths())
        self.raiser: Op | None = None
        self.fault: Op | None = facts.pop("fault", None)
        self.origin: Op | None = None
        self.enclosing: list[Op] = []
        self.notes: dict[str, Any] = {}

    def trace(self) -> tuple[dict[str, Any], list[bytes]]:
        failure, training = self.failure, self.tracer.training
        failure["step"] = self.recorder.step if training.has_begun else None
        if failure["kind"] in ("exception", "signal", "hang") and self.frames:
            self._find_raiser()
        if failure["kind"] == "nan":
            self._find_nan()
        self._look_inside_compiled()
        overflowed = len(self.recorder.ops) == self.recorder.ops.maxlen
        window = sorted([*self.recorder.ops, *self.tracer.wrappers.hooks], key=lambda op: op.id)
        roots = [op for op in (self.fault, self.origin, self.raiser, *self.enclosing) if op is not None]
        self._name_from_variables()
        for op in relevant(window, roots, self.recorder.step):
            self.out.op(op)
        self._read_contents(ancestry(window, roots[:2])[:NEAREST_OPS])
        fetching = self.tracer.loaders.fetching if failure["phase"] == "data" else None
        recomputing = self.tracer.wrappers.recomputing
        self.notes.update(
            raiser=self.raiser and self.raiser.id,
            fault=self.fault and self.fault.id,
            origin=self.origin and self.origin.id,
            earlier=self._earlier_calls(window),
            switches=[self.out.encode(call) for call in switches()],
            losses=list(training.losses),
            fetching=fetching and self.out.batch(fetching),
            item=self._item_being_read(),
            item_forms=item_forms(self.frames) if fetching else [],
            recomputing=recomputing and recomputing.scope,
            largest=self._largest_tensors(),
            python=self.tracer.layers.variables.export(self.out, self.tracer.layers, self.frames),
            recorded=self.recorder.recorded,
            dozed=self.recorder.dozing,
            overflowed=overflowed,
        )
        out = self.out
        trace = {
            "ops": out.ops,
            "values": list(out.values.values()),
            "places": out.place_list,
            "batches": out.batches,
        }
        return {**trace, **self.notes}, out.blobs

    def _find_raiser(self) -> None:
        running = [self._op_in(frame) for frame in op_frames(self.frames)]
        self.raiser = running.pop() if running else self._failed_check() or self._failed_statement()
        if self.raiser is not None and getattr(self.raiser.target, "callee", None) == "torch.jit.script":
            self.raiser = self._in_plain_python(self.raiser) or self.raiser
        self.enclosing = [op for op in running if op.form != "optimizer"]
        if self.failure["kind"] == "nan":
            return
        raiser = self.fault = self.raiser
        phase = "python"
        if raiser is not None and raiser.form == "backward":
            training = self.tracer.training
            phase, self.fault = "backward", training.hook or training.op_of_node(training.node)
            self.notes["in_backward"] = self.places.user_stack(self._sites_below(op_frames(self.frames)[-1]))
        elif raiser is not None and (
            inputs_of(raiser) or (raiser.form != "getitem" and self._names_torch(raiser))
        ):
            phase = "optimizer" if raiser.form == "optimizer" else "forward"
        if type(self.error).__module__.startswith(("torch._dynamo", "torch._inductor")):
            phase = "compile"
        elif any(_DATA_FOLDER in frame.f_code.co_filename for frame, _ in self.frames):
            phase = "data"
        self.failure["phase"] = phase
        message = self.failure["message"]
        compared = raiser is not None and raiser.target == "torch.testing.assert_close"
        if (
            raiser is not None
            and compared
            and ("Mismatched elements" in message or "Scalars are not" in message)
        ):
            self.failure["kind"], raiser.role = "mismatch", "check"
        elif self.failure["error"] == "GradcheckError":
            self.failure["kind"], self.failure["phase"] = "mismatch", "backward"

    def _in_plain_python(self, scripted: Op) -> Op | None:
        """The op at which a scripted function fails in the same way when it is not scripted."""
        if self.error is None:
            return None
        given = op_frames(self.frames)[-1].f_locals
        try:
            with reentered(scripted.regions), self.recorder.switched(True):
                scripted.target.args[0](*given["args"], **given["kwargs"])
        except Exception as error:
            running = op_frames(frames_of(error.__traceback__))
            if running and str(error) in self.failure["message"]:
                self._held = error
                op = self._op_in(running[-1])
                op.sites = [*op.sites[:1], *scripted.sites]
                return op
        return None

    def _names_torch(self, op: Op) -> bool:
        callee = op.target.callee if isinstance(op.target, Construct) else op.target
        return op.form in ("torch", "layer") or str(getattr(callee, "__module__", "")).startswith("torch")

    def _sites_below(self, top: FrameType) -> list[Any]:
        start = next(index for index, (frame, _) in enumerate(self.frames) if frame is top)
        return [(frame.f_code, offset) for frame, offset in reversed(self.frames[start:])]

    def _op_in(self, frame: FrameType) -> Op:
        given = frame.f_locals
        op: Op | None = given.get("failed")
        if op is None:  # it never returned; and regions are per thread, so the last op's stand in
            args, kwargs = given["shown"] or (given["args"], given["kwargs"])
            op = self.recorder.begin(given["form"], given["target"], args, kwargs, frame.f_back)
            op.regions = self.recorder.ops[-1].regions if self.recorder.ops and op.form != "backward" else ()
            op.scope = op.scope if frame is op_frames(self.frames)[-1] else 0
            self.recorder.ops.append(op)
        return op

    def _failed_statement(self) -> Op | None:
        if isinstance(self.error, (OSError, ImportError)):
            return None
        nearest = (self.facts.get("missing") or {}).get("nearest", "")
        op = Statements(self.recorder, self.places, self.tracer.layers.closed).failing_op(
            self.frames, nearest
        )
        if op is not None:
            op.regions = self.recorder.ops[-1].regions if self.recorder.ops and inputs_of(op) else ()
            self.recorder.ops.append(op)
            self.notes["from_statement"] = True
        return op

    def _failed_check(self) -> Op | None:
        """The test of tensors that the user's own `assert` or `raise` has just acted on."""
        verdict, (frame, offset) = self.recorder.verdict, self.frames[-1]
        site = (frame.f_code, offset)
        if verdict is None or not verdict.sites or verdict.sites[0][0] is not frame.f_code:
            return None
        line = line_of(verdict.sites[0])
        if instructions_from(site)[0].opname != "RAISE_VARARGS" or not -3 <= line_of(site) - line <= 3:
            return None
        on_line = [op for op in ancestry(list(self.recorder.ops), [verdict])[:8] if _is_at(op, frame, line)]
        for op in on_line:
            if getattr(op.target, "__name__", "") in ("isnan", "isfinite"):
                tested = inputs_of(op)[0]
                tensor = tested.alive and tested.alive()
                if tensor is not None and tensor.isnan().any() and self.tracer.training.watches_nan:
                    self.failure.update(kind="nan", phase="forward", error="AssertionError")
                    self.facts["nan_in"] = tested
                    return None
        if not isinstance(self.error, AssertionError):
            return None
        test = verdict.args[0]
        if verdict.target.__name__ != "__bool__":
            test = self.recorder.object_value()
            test.op, passed, verdict.result = verdict.id, verdict.result, test
            self.recorder.ops.append(verdict)
        else:
            passed = verdict.result
        check = self.recorder.begin("assert", "not" if passed else "", [], {}, None)
        check.args, check.sites, check.regions = [test, *self.error.args[:1]], verdict.sites, verdict.regions
        self.recorder.ops.append(check)
        if any(_compares_two(op) for op in on_line) and not passed:
            self.failure["kind"], check.role = "mismatch", "check"
        return check

    def _find_nan(self) -> None:
        value, closeup = self.facts.pop("nan_in", None), self.tracer.closeup
        self.raiser = None
        if closeup is None or value is None:
            return
        trail = closeup.origin(value, self.failure["phase"] == "backward")
        self.origin = trail.infinity if isinstance(trail.infinity, Op) else None
        if isinstance(trail.nan, Op):
            self.fault = trail.nan
        elif trail.nan is not None:
            self.notes["came_with"] = self.out.value(trail.nan)
            self.enclosing = [op for op in self.recorder.ops if trail.nan in inputs_of(op)][-1:]

    def _look_inside_compiled(self) -> None:
        wrappers = self.tracer.wrappers
        if not wrappers.called or self.failure["kind"] in ("signal", "hang"):
            return
        failed = wrappers.look_inside_compiled()
        if failed is not None and self.raiser is not None and self.raiser.form == "wrapped":
            self.enclosing.append(self.raiser)
            self.fault, error = failed
            self.notes["eager_error"] = [type(error).__name__, str(error)]
            self._held = error  # its frames keep the failing op's inputs alive

    def _name_from_variables(self) -> None:
        known = self.recorder.tensors.known
        users = [frame for frame, _ in self.frames if self.places[frame.f_code.co_filename] == USER]
        for frame in reversed(users):
            for name, thing in list(frame.f_locals.items()):
                value = known.get(id(thing))
                if value is not None and value.alive() is thing and not name.startswith("_"):
                    value.name = value.name or name

    def _read_contents(self, nearest: list[Op]) -> None:
        known = self.recorder.tensors.known
        for op in nearest:
            at_fault = op is self.fault or op is self.raiser
            for value in inputs_of(op):
                tensor = value.alive and value.alive()
                stale = value.kept is not None and (op is not self.raiser or value.dtype.is_floating_point)
                if isinstance(tensor, Tensor) and known.get(id(tensor)) is value and not stale:
                    if at_fault or tensor.numel() <= SMALL_ELEMENTS:
                        self.out.content(value, tensor)
                elif at_fault and op.form == "optimizer" and tensor is not None:
                    self._read_gradients(tensor, value)

    def _read_gradients(self, optimizer: Any, built: Value) -> None:
        tensors = self.recorder.tensors
        for parameter, value in zip(parameters_of(optimizer), built.built.args[0]):
            if parameter.grad is not None:
                gradient = tensors.describe(parameter.grad)
                self.out.content(gradient, parameter.grad, SMALL_ELEMENTS)
                self.out.values[self.out.value(value)]["gradient"] = gradient.id

    def _earlier_calls(self, window: list[Op]) -> list[dict[str, Any]]:
        """The shapes with which the same line ran before, and passed."""
        fault = self.fault
        if fault is None or not fault.sites:
            return []
        same = [
            op
            for op in window
            if op is not fault and op.sites[:1] == fault.sites[:1] and op.target == fault.target
        ]
        return [
            {
                "step": op.step,
                "stack": self.out.stack(op.sites),
                "shapes": [
                    list(map(int, it.shape)) for it in values_in((op.args, op.kwargs)) if it.shape is not None
                ],
            }
            for op in same[-EARLIER_CALLS:]
            if op.id < fault.id and op.result is not None
        ]

    def _item_being_read(self) -> int | None:
        for frame, _ in reversed(self.frames):
            code = frame.f_code
            if (
                code.co_name == "__getitem__"
                and code.co_argcount == 2
                and self.places[code.co_filename] == USER
            ):
                with contextlib.suppress(Exception):
                    return int(frame.f_locals[code.co_varnames[1]])
        return None

    def _largest_tensors(self) -> list[dict[str, Any]]:
        message = self.failure["message"]
        if "out of memory" not in message and "can't allocate memory" not in message:
            return []
        alive = [value for value in self.recorder.tensors.known.values() if value.alive() is not None]
        owners = sorted(
            (value for value in alive if value.shape and value.alive()._base is None), key=_bytes_of
        )
        return [
            {"value": self.out.value(value), "bytes": _bytes_of(value)} for value in owners[::-1][:LARGEST]
        ]


def _bytes_of(value: Value) -> int:
    return int(value.shape.numel() * value.dtype.itemsize)


def _is_at(op: Op, frame: FrameType, line: int) -> bool:
    return bool(op.sites) and op.sites[0][0] is frame.f_code and line_of(op.sites[0]) == line


def _compares_two(op: Op) -> bool:
    name = getattr(op.target, "__name__", "")
    tensors = [value for value in inputs_of(op) if value.shape is not None]
    return name in ("allclose", "isclose", "equal", "sub", "eq", "__eq__") and len(tensors) == 2
