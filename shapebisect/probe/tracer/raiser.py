"""Finds the op that was running when a program failed, from the frames that the failure left."""

from __future__ import annotations

from types import FrameType
from typing import TYPE_CHECKING

from torch.nn import Module

from ..frames import frames_of, is_ours
from ..incident import Incident
from ..places import line_of
from . import rebuild
from .export import ancestry
from .recorder import Recorder
from .records import Op, inputs_of
from .regions import reentered
from .repeats import Repeat, Repeats
from .spelling import instructions_from
from .statement import Statements

if TYPE_CHECKING:
    from ..frames import Frames
    from . import Tracer

_CALLS_BACK = ("traced", "trace_body")
OPS_IN_A_TEST, LINES_FROM_TEST_TO_RAISE = 8, 3


def op_frames(frames: Frames) -> list[FrameType]:
    """The recorder's frames of the ops that were running, outermost first; none if plain Python was."""
    found: list[FrameType] = []
    inside_op = False
    for frame, _ in frames:
        if frame.f_code is Recorder.run.__code__:
            found.append(frame)
            inside_op = True
            if frame.f_locals["form"] == "backward":
                break
        elif frame.f_code.co_name in _CALLS_BACK and is_ours(frame.f_code.co_filename):
            inside_op = False
    return found if inside_op else []


def repeat_in(frames: Frames) -> FrameType | None:
    """The frame of the unrecorded call of a model that was running."""
    return next((frame for frame, _ in frames if frame.f_code is Repeats.run.__code__), None)


class Search:
    def __init__(self, tracer: Tracer, incident: Incident) -> None:
        self.tracer, self.incident, self.frames = tracer, incident, incident.frames
        self.recorder = tracer.recorder
        self.raiser: Op | None = None
        self.enclosing: list[Op] = []
        """The ops that were running around it."""
        self.from_statement = False
        self._held: Exception | None = None

    def run(self) -> None:
        recorder, variables = self.recorder, self.tracer.layers.variables
        frame = repeat_in(self.frames)
        repeat: Repeat | None = frame.f_locals["repeat"] if frame else None
        rebuild.expand_repeats(recorder, variables, repeat)
        running = [self._op_in(frame) for frame in op_frames(self.frames)]
        if running:
            self.raiser = running.pop()
        else:
            self.raiser = self._unrecorded_layer() or self._failed_check() or self._failed_statement()
        self.enclosing = [op for op in running if op.form != "optimizer"]
        if repeat is not None:
            rebuild.join_to_repeat(self.raiser, repeat, recorder, variables)
        elif self.raiser is not None and recorder.pace.has_gaps:
            rebuild.join_to_earlier_step(self.raiser, recorder)
        if self.raiser is not None and getattr(self.raiser.target, "callee", None) == "torch.jit.script":
            self.raiser = self._in_plain_python(self.raiser) or self.raiser

    def _op_in(self, frame: FrameType) -> Op:
        given, recorder = frame.f_locals, self.recorder
        op: Op | None = given.get("failed")
        if op is None:  # it never returned; and regions are per thread, so the last op's stand in
            args, kwargs = given["shown"] or (given["args"], given["kwargs"])
            op = recorder.begin(given["form"], given["target"], args, kwargs, frame.f_back)
            op.regions = recorder.ops[-1].regions if recorder.ops and op.form != "backward" else ()
            op.scope = op.scope if frame is op_frames(self.frames)[-1] else 0
            recorder.ops.append(op)
        return op

    def _unrecorded_layer(self) -> Op | None:
        """The outermost of torch's own layers that ran with the mode off, or before recording began."""
        for index, (frame, _) in enumerate(self.frames):
            code = frame.f_code
            is_torchs = code is Module._wrapped_call_impl.__code__
            if not is_torchs and (code.co_name != "call_module" or not is_ours(code.co_filename)):
                continue
            given = frame.f_locals
            layer = self.tracer.layers.closed(given["self" if is_torchs else "module"])
            if layer is not None:
                op = self.recorder.begin("layer", layer, given["args"], given["kwargs"])
                op.sites = self.recorder.places.sites_among(self.frames[:index])
                self.recorder.ops.append(op)
                return op
        return None

    def _in_plain_python(self, scripted: Op) -> Op | None:
        """The op at which a scripted function fails in the same way when it is not scripted.

        TorchScript has accepted the function, so all that it can do is compute and print.
        """
        if self.incident.error is None or self.incident.goes_on:
            return None
        given = op_frames(self.frames)[-1].f_locals
        try:
            with reentered(scripted.regions), self.tracer.recording_all():
                scripted.target.args[0](*given["args"], **given["kwargs"])
        except Exception as error:
            running = op_frames(frames_of(error.__traceback__))
            if running and str(error) in self.incident.failure["message"]:
                self._held = error  # its frames keep the failing op's inputs alive
                op = self._op_in(running[-1])
                op.sites = [*op.sites[:1], *scripted.sites]
                return op
        return None

    def _failed_statement(self) -> Op | None:
        if isinstance(self.incident.error, (OSError, ImportError)):
            return None
        op = Statements(self.recorder, self.tracer.layers, self.incident).failing_op()
        if op is not None:
            op.regions = self.recorder.ops[-1].regions if self.recorder.ops and inputs_of(op) else ()
            self.recorder.ops.append(op)
            self.from_statement = True
        return op

    def _failed_check(self) -> Op | None:
        """The test of tensors that the user's own `assert` or `raise` has just acted on."""
        verdict, (frame, offset) = self.recorder.verdict, self.frames[-1]
        site = (frame.f_code, offset)
        if verdict is None or not verdict.sites or verdict.sites[0][0] is not frame.f_code:
            return None
        line = line_of(verdict.sites[0])
        is_raise = instructions_from(site)[0].opname == "RAISE_VARARGS"
        if not is_raise or abs(line_of(site) - line) > LINES_FROM_TEST_TO_RAISE:
            return None
        nearest = ancestry(list(self.recorder.ops), [verdict])[:OPS_IN_A_TEST]
        on_line = [op for op in nearest if _is_at(op, frame, line)]
        if self._found_a_nan(on_line) or not isinstance(self.incident.error, AssertionError):
            return None
        test, passed = verdict.args[0], verdict.result
        if verdict.target.__name__ != "__bool__":
            test = verdict.result = self.recorder.object_value()
            test.op = verdict.id
            self.recorder.ops.append(verdict)
        check = self.recorder.begin("assert", "not" if passed else "", [], {})
        check.args = [test, *self.incident.error.args[:1]]
        check.sites, check.regions = verdict.sites, verdict.regions
        self.recorder.ops.append(check)
        if any(_compares_two(op) for op in on_line) and not passed:
            self.incident.failure["kind"], check.role = "mismatch", "check"
        return check

    def _found_a_nan(self, test: list[Op]) -> bool:
        for op in test:
            if getattr(op.target, "__name__", "") in ("isnan", "isfinite"):
                tested = inputs_of(op)[0]
                tensor = tested.alive and tested.alive()
                if tensor is not None and self.tracer.training.nans.is_wanted and tensor.isnan().any():
                    self.incident.failure.update(
                        {"kind": "nan", "phase": "forward", "error": "AssertionError"}
                    )
                    self.incident.nan_in = tested
                    return True
        return False


def _is_at(op: Op, frame: FrameType, line: int) -> bool:
    return bool(op.sites) and op.sites[0][0] is frame.f_code and line_of(op.sites[0]) == line


def _compares_two(op: Op) -> bool:
    name = getattr(op.target, "__name__", "")
    tensors = [value for value in inputs_of(op) if value.shape is not None]
    return name in ("allclose", "isclose", "equal", "sub", "eq", "__eq__") and len(tensors) == 2
