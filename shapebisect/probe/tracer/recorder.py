"""Keeps a bounded window of the ops that the user's program runs."""

from __future__ import annotations

import contextlib
import sys
from collections import deque
from types import FrameType
from typing import TYPE_CHECKING, Any, Callable, Iterator

import torch
from torch import Tensor
from torch._C import _get_function_stack_at, _get_tracing_state, _len_torch_function_stack
from torch.autograd import _get_sequence_nr
from torch.nn.utils.rnn import PackedSequence
from torch.overrides import TorchFunctionMode

from ..places import Places
from .guard import Guard
from .pace import Pace
from .records import Op, TracedValue
from .regions import current_regions, kernel_choice
from .settings import settings_in_force
from .tensors import ATOMS, Tensors, items_of

if TYPE_CHECKING:
    from ..places import Site
    from .records import Arguments, Call

push_mode, pop_mode = torch._C._push_on_torch_function_stack, torch._C._pop_torch_function_stack

is_compiling: Callable[[], bool] = getattr(getattr(torch, "compiler", None), "is_compiling", lambda: False)

LITERAL = 64
"""Data that enters torch in so few elements is kept, as it may be a constant of the program."""
WINDOW = 8192

ASSIGNMENTS = frozenset({"__setitem__", "__set__"})
AUGMENTED = frozenset(name for name in dir(Tensor) if name[:3] == "__i" and f"__{name[3:]}" in dir(Tensor))
EFFECTS = ASSIGNMENTS | {"retain_grad"}
VERDICTS = frozenset({"allclose", "equal", "__bool__"})
SIZE_READS = frozenset({"size", "__len__", "numel"})
SOURCES = frozenset({"tensor", "as_tensor", "asarray", "from_numpy", "new_tensor"})
BACKWARDS = (Tensor.backward, torch.autograd.backward, torch.autograd.grad)
_NO_TENSORS = ATOMS | {torch.Size, torch.layout, torch.utils.hooks.RemovableHandle}
_NOTED_ANYWAY = EFFECTS | VERDICTS | SIZE_READS


class Inspector:
    """Looks at values as ops run. The default looks at nothing."""

    opens_layers = False

    def before(self, call: Call, form: str, args: Any, kwargs: Any) -> Any:
        return None

    def after(self, op: Op, result: Any, noted: Any) -> None:
        pass


class _Mode(TorchFunctionMode):  # type: ignore[misc]
    def __init__(self, recorder: Recorder) -> None:
        self.recorder = recorder

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        # Tracers would record our own calls. Dynamo gets here if it compiled before the recording began.
        if is_compiling() or _get_tracing_state() is not None:
            return func(*args, **(kwargs or {}))
        recorder = self.recorder
        if func in recorder.special:
            return recorder.special[func](func, args, kwargs or {})
        return recorder.run(func, "torch", func, args, kwargs or {})


class Recorder:
    def __init__(self, places: Places, window: int) -> None:
        self.places = places
        self.guard = Guard()
        self.pace = Pace(self.guard)
        self.tensors = Tensors()
        self.ops: deque[Op] = deque(maxlen=window or WINDOW)
        self.mode = _Mode(self)
        self.ticks = 0
        self.unrecorded_calls = 0
        self.crash_tick = 0
        """Where an earlier run died too badly to be captured; this one is captured just before."""
        self.on_crash_tick: Callable[[], None] = lambda: None
        self.on_size_read: Callable[[Tensor], None] = lambda tensor: None
        self.step = 1
        self.scope = 0
        self.inspector: Inspector | None = None
        self.verdict: Op | None = None
        """The last test of tensors that Python asked for, in case an `assert` then fails on it."""
        self.special: dict[Call, Callable[[Call, Any, Any], Any]] = {}
        """Functions that are run by a handler of their own."""

    @property
    def progress(self) -> int:
        return self.ticks + self.unrecorded_calls

    def is_on(self) -> bool:
        depth = _len_torch_function_stack()
        return bool(depth) and _get_function_stack_at(depth - 1) is self.mode

    def is_recording(self) -> bool:
        """Ask `is_compiling()` first, in the caller's own frame: Dynamo can trace that, and not this."""
        return self.is_on() and _get_tracing_state() is None

    @contextlib.contextmanager
    def switched(self, on: bool) -> Iterator[None]:
        change = on != self.is_on()
        if change:
            self.switch(on)
        try:
            yield
        finally:
            if change:
                self.switch(not on)

    def switch(self, on: bool) -> None:
        if on:
            push_mode(self.mode)
        else:
            pop_mode()

    def sites(self) -> list[Site]:
        return self.places.sites(sys._getframe(1))

    def tick(self) -> None:
        self.ticks += 1
        if self.ticks == self.crash_tick:
            self.on_crash_tick()

    def run_whole(
        self, call: Call, form: str, target: Any, args: Any, kwargs: Any, shown: Arguments | None = None
    ) -> Any:
        """`run`, for a call that did not come through the mode, and so finds it on."""
        pop_mode()
        try:
            return self.run(call, form, target, args, kwargs, shown)
        finally:
            push_mode(self.mode)

    def run(
        self, call: Call, form: str, target: Any, args: Any, kwargs: Any, shown: Arguments | None = None
    ) -> Any:
        """Make one call with the mode off, and record it; `shown` is (args, kwargs) as a repro has them.

        A failure is read from this frame's variables, so the recorder holds no exception and no input.
        """
        self.tick()
        noted = self.guard(self.inspector.before, call, form, args, kwargs) if self.inspector else None
        first_node = _get_sequence_nr()
        try:
            result = call(*args, **kwargs)
        except Exception:
            failed = self.guard(self.note_failure, form, target, shown or (args, kwargs))  # noqa: F841
            settings = self.guard(settings_in_force)  # noqa: F841
            raise
        name = getattr(call, "__name__", "") if form in ("torch", "call") else ""
        kind = type(result)
        if form != "torch" or kind not in _NO_TENSORS or kind is torch.Size or name in _NOTED_ANYWAY:
            self.guard(self._note, form, target, name, shown or (args, kwargs), result, first_node, noted)
        return result

    def note_failure(self, form: str, target: Any, given: Arguments) -> Op:
        op = self.begin(form, target, *given)
        self.ops.append(op)
        return op

    def _note(
        self, form: str, target: Any, name: str, given: Arguments, result: Any, first_node: int, noted: Any
    ) -> None:
        if form == "torch" and type(result) in _NO_TENSORS and name not in EFFECTS:
            if self.pace.only_failures:
                return
            if name in VERDICTS:
                self.verdict = self.begin(form, target, *given)
                self.verdict.result = result
            else:
                self.on_size_read(given[0][0] if given[0] else next(iter(given[1].values())))
            return
        if self.pace.is_steady and not self._is_wanted(result):
            return
        op = self._record(form, target, name, given, result)
        if op is not None:
            op.nodes = (first_node, _get_sequence_nr())
            if self.inspector:
                self.inspector.after(op, result, noted)

    def _is_wanted(self, result: object) -> bool:
        frame = self.places.nearest_outside_torch(sys._getframe(4))
        made = (result.shape, result.dtype) if type(result) is Tensor and not result.is_nested else None  # type: ignore[attr-defined]
        self.pace.see((id(frame.f_code), frame.f_lasti, made, torch.is_grad_enabled()))
        return not self.pace.only_failures

    def begin(self, form: str, target: Any, args: Any, kwargs: Any, frame: FrameType | None = None) -> Op:
        freeze = self.tensors.freeze
        op = Op(
            next(self.tensors.numbers),
            form,
            target,
            [freeze(arg) for arg in args],
            {key: freeze(arg) for key, arg in kwargs.items()} if kwargs else {},
            self.places.sites(frame or sys._getframe(1)),
        )
        op.regions, op.step = current_regions(), self.step
        if self.scope:
            op.scope = self.scope
        if form == "layer":
            op.training = target.alive().training
            op.regions += kernel_choice(target.alive())
        elif form == "torch":
            op.regions += kernel_choice(target)
        return op

    def _record(self, form: str, target: Any, name: str, given: Arguments, result: Any) -> Op | None:
        args, kwargs = given
        subject = args[0] if args else next(iter(kwargs.values()), None)
        in_place = name in ASSIGNMENTS or name in AUGMENTED or (name[-1:] == "_" and name[-2:] != "__")
        if result is subject and not in_place:
            in_place = bool(kwargs.get("inplace")) or (form == "layer" and _works_in_place(target))
            if form == "torch" and not in_place:  # such as contiguous() with nothing to do
                return None
        if name in SOURCES and not (args and is_tensor(args[-1])):
            args, kwargs = (), {}
        op = self.begin(form, target, args, kwargs)
        if not args and name in SOURCES:
            op.role = "source"
        changed = subject if in_place else kwargs.get("out")
        if is_tensor(changed):
            before = self.tensors.value_of(changed)
            op.writes = (before,)
            if name != "__set__" or target.__self__ is not Tensor.grad:
                op.result = after = self.produce(op, changed)
                after.storage, after.owner, after.batch = before.storage, before.owner, before.batch
        else:
            op.result = self.produce(op, result)
            if op.role == "source" and _is_literal(result) and op.result.kept is None:
                self.tensors.copies.keep(op.result, result)
            if changed is not None:
                op.writes = self.tensors.freeze(changed)
            elif (
                op.args
                and is_tensor(subject)
                and is_tensor(result)
                and _aliases(target, name, subject, result)
            ):
                op.result.storage = op.args[0].storage
        self.ops.append(op)
        self.pace.recorded += 1
        if not self.pace.recorded % WINDOW:
            self.tensors.sweep()
        return op

    def produce(self, op: Op, result: Any) -> Any:
        """New values for what an op returned, in the same structure."""
        kind = type(result)
        if issubclass(kind, Tensor):
            value = self.tensors.fresh(result)
        elif kind is PackedSequence:
            value = TracedValue(next(self.tensors.numbers))
            data = self.tensors.fresh(result.data)
            data.whole, data.owner, data.sites = value, (value, "data"), op.sites
            value.requires_grad, value.name = data.requires_grad, "packed"
        elif issubclass(kind, dict):
            return {key: self.produce(op, item) for key, item in dict.items(result)}
        elif issubclass(kind, (tuple, list)):
            return tuple([self.produce(op, item) for item in items_of(result) or ()])
        else:
            return None
        value.op, value.sites = op.id, op.sites
        return value

    def object_value(self, built: Op | None = None) -> TracedValue:
        value = TracedValue(next(self.tensors.numbers))
        if built is not None:
            value.built, value.sites, value.op = built, built.sites, built.id
            built.role, built.result, built.regions, built.scope = "build", value, (), 0
        return value


def is_tensor(thing: object) -> bool:
    """Not `isinstance`, which asks an object for its `__class__`."""
    return issubclass(type(thing), Tensor)


def _is_literal(result: Any) -> bool:
    return type(result) is Tensor and not result.is_nested and result.numel() <= LITERAL


def _aliases(target: Any, name: str, subject: Tensor, result: Tensor) -> bool:
    """Whether a result shares its operand's memory without being a view that autograd knows of."""
    return result is subject or name == "detach" or (name == "__get__" and target.__self__ is Tensor.data)


def _works_in_place(layer: TracedValue) -> bool:
    return bool(vars(layer.alive()).get("inplace"))
