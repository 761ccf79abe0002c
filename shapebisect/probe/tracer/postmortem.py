"""Makes the trace of a run that has failed: the op at fault, and what is still alive around it."""

from __future__ import annotations

import contextlib
import os
import re
from types import FrameType
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from ..incident import Incident
from ..passive import attributes
from ..places import USER
from ..protocol import OUT_OF_DEVICE_MEMORY, OUT_OF_HOST_MEMORY
from . import rebuild
from .export import Exporter, ancestry, relevant
from .holders import unregistered
from .loaders import item_forms
from .memory import Census
from .raiser import Search, op_frames, repeat_in
from .recorder import is_tensor
from .records import Construct, Op, TracedValue, inputs_of, values_in
from .settings import compiler_settings, settings_in_force
from .training import parameters_of

if TYPE_CHECKING:
    from ..places import Site
    from . import Tracer

NEAREST_OPS, SMALL_ELEMENTS, EARLIER_CALLS, LARGEST = 100, 1 << 16, 200, 5
_DATA_FOLDER = os.path.join("torch", "utils", "data")


class PostMortem:
    def __init__(self, tracer: Tracer, incident: Incident) -> None:
        self.tracer, self.incident = tracer, incident
        self.failure, self.frames = incident.failure, incident.frames
        self.recorder, self.places = tracer.recorder, tracer.session.places
        self.out = Exporter(self.places, tracer.layers.paths())
        self.raiser: Op | None = None
        self.fault: Op | None = incident.fault
        self.origin: Op | None = None
        self.enclosing: list[Op] = []
        self.notes: dict[str, Any] = {}
        self._held: list[object] = []
        """Errors whose frames keep a failing op's inputs alive."""

    def trace(self) -> tuple[dict[str, Any], list[bytes]]:
        failure, recorder = self.failure, self.recorder
        failure.setdefault("step", recorder.step if self.tracer.training.has_begun else None)
        self.notes.update(dozed=recorder.pace.has_gaps, overflowed=len(recorder.ops) == recorder.ops.maxlen)
        if failure["kind"] in ("exception", "signal", "hang") and self.frames:
            self._find_raiser()
        else:
            rebuild.expand_repeats(recorder, self.tracer.layers.variables, None)
        if failure["kind"] == "nan":
            self._find_nan()
        self._look_inside_compiled()
        with torch._C.DisableTorchFunction():  # a tensor subclass's methods are the user's code
            return self._exported(), self.out.blobs

    def _exported(self) -> dict[str, Any]:
        tracer, recorder, out = self.tracer, self.recorder, self.out
        window = sorted([*recorder.ops, *tracer.wrappers.hooks], key=lambda op: op.id)
        roots = [op for op in (self.fault, self.origin, self.raiser, *self.enclosing) if op is not None]
        self._name_from_variables()
        memory = recorder.guard(self._memory)
        devices = {value.device for op in window for value in values_in((op.args, op.result))} - {None}
        # On rank 3 everything is on cuda:3, and a repro should not need four GPUs for that.
        out.tells_devices_apart = sum(device.type != "cpu" for device in devices) > 1
        if any(device.type != "cpu" for device in devices):
            out.unregistered = unregistered(tracer.layers.models.things())
        for op in relevant(window, roots, recorder.step):
            out.op(op)
        self._read_contents(ancestry(window, roots[:2])[:NEAREST_OPS])
        fetching = tracer.loaders.fetching if self.failure["phase"] == "data" else None
        recomputing = tracer.wrappers.recomputing
        self.notes.update(
            raiser=self.raiser and self.raiser.id,
            fault=self.fault and self.fault.id,
            origin=self.origin and self.origin.id,
            earlier=self._earlier_calls(window),
            switches=[out.encode(call) for call in [*self._settings(), *compiler_settings()]],
            losses=list(tracer.training.nans.losses),
            fetching=fetching and out.batch(fetching),
            item=self._item_being_read(),
            item_forms=item_forms(self.frames) if fetching else [],
            recomputing=recomputing and recomputing.scope,
            largest=self._largest_tensors() if memory else [],
            memory=memory,
            state_left_behind=self._state_left_behind(),
            blocking=os.environ.get("CUDA_LAUNCH_BLOCKING") == "1",
            python=tracer.layers.variables.export(out, tracer.layers, self.frames),
            recorded=recorder.pace.recorded,
            dropped=[recorder.guard.dropped, recorder.guard.first_error],
        )
        values = list(out.values.values())
        return {
            "ops": out.ops,
            "values": values,
            "places": out.place_list,
            "batches": out.batches,
            **self.notes,
        }

    def _settings(self) -> list[Any]:
        """As they were when the op failed."""
        for frame in (*op_frames(self.frames)[-1:], repeat_in(self.frames)):
            if frame is not None and frame.f_locals.get("settings") is not None:
                return list(frame.f_locals["settings"])
        return settings_in_force()

    def _find_raiser(self) -> None:
        search = Search(self.tracer, self.incident)
        search.run()
        self._held.append(search)
        self.raiser, self.enclosing = search.raiser, search.enclosing
        self.notes["from_statement"] = search.from_statement
        if self.failure["kind"] == "nan":
            return
        raiser = self.fault = self.raiser
        if raiser is not None and raiser.form == "backward":
            training = self.tracer.training
            self.fault = training.hook or training.op_of_node(training.node)
            self.notes["in_backward"] = self.places.user_stack(self._sites_below(op_frames(self.frames)[-1]))
        self.failure["phase"] = self._phase(raiser)
        message = self.failure["message"]
        differs = "Mismatched elements" in message or "Scalars are not" in message
        if raiser is not None and raiser.target == "torch.testing.assert_close" and differs:
            self.failure["kind"], raiser.role = "mismatch", "check"
        elif self.failure["error"] == "GradcheckError":
            self.failure["kind"], self.failure["phase"] = "mismatch", "backward"

    def _phase(self, raiser: Op | None) -> str:
        if type(self.incident.error).__module__.startswith(("torch._dynamo", "torch._inductor")):
            return "compile"
        if any(_DATA_FOLDER in frame.f_code.co_filename for frame, _ in self.frames):
            return "data"
        if raiser is None:
            return "python"
        if raiser.form in ("backward", "optimizer"):
            return raiser.form
        is_torchs = inputs_of(raiser) or (raiser.form != "getitem" and self._names_torch(raiser))
        return "forward" if is_torchs else "python"

    def _names_torch(self, op: Op) -> bool:
        callee = op.target.callee if isinstance(op.target, Construct) else op.target
        return op.form in ("torch", "layer") or str(getattr(callee, "__module__", "")).startswith("torch")

    def _sites_below(self, top: FrameType) -> list[Site]:
        start = next(index for index, (frame, _) in enumerate(self.frames) if frame is top)
        return [(frame.f_code, offset) for frame, offset in reversed(self.frames[start:])]

    def _find_nan(self) -> None:
        value, closeup = self.incident.nan_in, self.tracer.closeup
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
        if (
            not self.tracer.compiled.called
            or self.failure["kind"] in ("signal", "hang")
            or self.incident.goes_on
        ):
            return
        with self.tracer.recording_all():
            failed = self.tracer.compiled.look_inside()
        if failed is not None and self.raiser is not None and self.raiser.form == "wrapped":
            self.enclosing.append(self.raiser)
            self.fault, error = failed
            self.notes["eager_error"] = [type(error).__name__, str(error)]
            self._held.append(error)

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

    def _read_gradients(self, optimizer: Any, built: TracedValue) -> None:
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
                index = frame.f_locals.get(code.co_varnames[1])
                if type(index).__module__ in ("builtins", "numpy", "torch"):
                    with contextlib.suppress(Exception):
                        return int(index)  # type: ignore[arg-type]
        return None

    def _state_left_behind(self) -> list[str] | None:
        """For an optimizer that failed: an entry of its state, its device, and its parameter's other one."""
        fault = self.fault
        optimizer = fault.args[0].alive() if fault and fault.form == "optimizer" and fault.args[0] else None
        for parameter, state in dict.items(attributes(optimizer).get("state", {})):
            for key, kept in state.items() if type(state) is dict and is_tensor(parameter) else ():
                # The count of steps stays on the CPU on purpose.
                if is_tensor(kept) and kept.ndim and kept.device != parameter.device:
                    return [str(key), *map(self.out.device, (kept.device, parameter.device))]
        return None

    def _memory(self) -> dict[str, Any] | None:
        message = self.failure["message"]
        on_cpu = self.failure["error"] == "MemoryError" or re.search(OUT_OF_HOST_MEMORY, message) is not None
        if not on_cpu and not re.search(OUT_OF_DEVICE_MEMORY, message):
            return None
        return Census(self.tracer, self.frames, on_cpu).taken()

    def _largest_tensors(self) -> list[dict[str, Any]]:
        alive = [value for value in self.recorder.tensors.known.values() if value.alive() is not None]
        owners = sorted(
            (value for value in alive if value.shape and value.alive()._base is None), key=_bytes_of
        )
        return [
            {"value": self.out.value(value), "bytes": _bytes_of(value)} for value in owners[::-1][:LARGEST]
        ]


def _bytes_of(value: TracedValue) -> int:
    return int(value.shape.numel() * value.dtype.itemsize)
