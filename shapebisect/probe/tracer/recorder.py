"""Keeps a bounded window of the ops that the user's program runs."""

from __future__ import annotations

import contextlib
import os
import sys
import time
from collections import deque
from typing import Any, Callable, Iterator

import torch
from torch import Tensor
from torch._C import _get_function_stack_at, _get_tracing_state, _len_torch_function_stack
from torch.autograd import _get_sequence_nr
from torch.nn.utils.rnn import PackedSequence
from torch.overrides import TorchFunctionMode

from .records import Op, Value
from .regions import current_regions
from .tensors import ATOMS, Tensors

push_mode, pop_mode = torch._C._push_on_torch_function_stack, torch._C._pop_torch_function_stack

is_compiling: Callable[[], bool] = getattr(getattr(torch, "compiler", None), "is_compiling", lambda: False)

LITERAL = 64
"""Data that enters torch in so few elements is kept, as it may be a constant of the program."""
DEBUG = bool(os.environ.get("SHAPEBISECT_DEBUG"))
WINDOW = 8192
DOZE_AFTER_OPS = 40_000
DOZE_ABOVE_OPS_PER_SECOND = 4000
"""Recording an op takes about 25 µs, so above this rate it costs more than a tenth of the run."""

ASSIGNMENTS = frozenset({"__setitem__", "__set__"})
AUGMENTED = frozenset(name for name in dir(Tensor) if name[:3] == "__i" and f"__{name[3:]}" in dir(Tensor))
EFFECTS = ASSIGNMENTS | {"retain_grad"}
VERDICTS = frozenset({"allclose", "equal", "__bool__"})
SIZE_READS = frozenset({"size", "__len__", "numel"})
SOURCES = frozenset({"tensor", "as_tensor", "asarray", "from_numpy", "new_tensor"})
BACKWARDS = (Tensor.backward, torch.autograd.backward, torch.autograd.grad)


class Inspector:
    """Looks at values as ops run. The default looks at nothing."""

    opens_layers = False

    def before(self, call: Callable[..., Any], form: str, args: Any, kwargs: Any) -> Any:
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
    def __init__(self, sites: Callable[[Any], Any], window: int | None) -> None:
        self.tensors = Tensors()
        self.ops: deque[Op] = deque(maxlen=window or WINDOW)
        self.mode = _Mode(self)
        self.sites = sites
        self.ticks = 0
        self.last_tick = 0
        """Where an earlier run died too badly to be captured; this one is captured just before."""
        self.on_last_tick: Callable[[], None] = lambda: None
        self.on_size_read: Callable[[Tensor, Any], None] = lambda tensor, frame: None
        self.recorded = 0
        self.step = 1
        self.scope = 0
        self.dozing = False
        self.inspector: Inspector | None = None
        self.verdict: Op | None = None
        """The last test of tensors that Python asked for, in case an `assert` then fails on it."""
        self.special: dict[Any, Callable[[Any, Any, Any], Any]] = {}
        """Functions that are run by a handler of their own."""
        self._started = time.monotonic()

    def is_on(self) -> bool:
        depth = _len_torch_function_stack()
        return bool(depth) and _get_function_stack_at(depth - 1) is self.mode

    @contextlib.contextmanager
    def switched(self, on: bool) -> Iterator[None]:
        change = on != self.is_on()
        if change:
            push_mode(self.mode) if on else pop_mode()
        try:
            yield
        finally:
            if change:
                pop_mode() if on else push_mode(self.mode)

    def tick(self) -> None:
        self.ticks += 1
        if self.ticks == self.last_tick:
            self.on_last_tick()

    def run(self, call: Any, form: str, target: Any, args: Any, kwargs: Any, shown: Any = None) -> Any:
        """Make one call with the mode off, and record it; `shown` is (args, kwargs) as a repro has them.

        A failure is read from this frame's variables, so the recorder holds no exception and no input.
        """
        self.tick()
        inspector = self.inspector
        noted = inspector.before(call, form, args, kwargs) if inspector else None
        first = _get_sequence_nr()
        try:
            result = call(*args, **kwargs)
        except Exception:
            with contextlib.suppress(Exception):
                args, kwargs = shown or (args, kwargs)
                failed = self.begin(form, target, args, kwargs, sys._getframe(1))
                self.ops.append(failed)
            raise
        if self.dozing:
            return result
        name = getattr(call, "__name__", "") if form in ("torch", "call") else ""
        try:
            if form != "torch" or type(result) not in _UNINTERESTING or name in EFFECTS:
                op = self._record(form, target, name, shown or (args, kwargs), result)
                if op is not None:
                    op.nodes = (first, _get_sequence_nr())
                    if inspector:
                        inspector.after(op, result, noted)
            elif name in VERDICTS:
                self.verdict = self.begin(form, target, args, kwargs, sys._getframe(1))
                self.verdict.result = result
            elif name in SIZE_READS or (name == "__get__" and type(result) is torch.Size):
                self.on_size_read(args[0], sys._getframe(1))
        except Exception:  # an op that cannot be recorded leaves an input; the user's run must not fail on it
            if DEBUG:
                raise
        return result

    def begin(self, form: str, target: Any, args: Any, kwargs: Any, frame: Any) -> Op:
        freeze = self.tensors.freeze
        op = Op(
            next(self.tensors.numbers),
            form,
            target,
            [freeze(arg) for arg in args],
            {key: freeze(arg) for key, arg in kwargs.items()} if kwargs else kwargs,
            self.sites(frame),
        )
        op.regions, op.step = current_regions(), self.step
        if self.scope:
            op.scope = self.scope
        if form == "layer":
            op.training = target.alive().training
        return op

    def _record(self, form: str, target: Any, name: str, call: Any, result: Any) -> Op | None:
        args, kwargs = call
        subject = args[0] if args else next(iter(kwargs.values()), None)
        in_place = (
            name in ASSIGNMENTS
            or name in AUGMENTED
            or (name[-1:] == "_" and name[-2:] != "__")
            or (
                result is subject and (kwargs.get("inplace") or (form == "layer" and _works_in_place(target)))
            )
        )
        if result is subject and form == "torch" and not in_place:  # such as contiguous() with nothing to do
            return None
        if name in SOURCES and not isinstance(args[-1] if args else None, Tensor):
            args, kwargs = (), {}
        op = self.begin(form, target, args, kwargs, sys._getframe(2))
        if not args and name in SOURCES:
            op.role = "source"
        changed = subject if in_place else kwargs.get("out")
        if isinstance(changed, Tensor):
            before = self.tensors.value_of(changed)
            op.writes = (before,)
            if name != "__set__" or target.__self__.__name__ != "grad":
                op.result = after = self.produce(op, changed)
                after.storage, after.owner, after.batch = before.storage, before.owner, before.batch
        else:
            op.result = self.produce(op, result)
            if op.role == "source" and op.result.kept is None and result.numel() <= LITERAL:
                op.result.kept = result.detach().clone()
            if changed is not None:
                op.writes = self.tensors.freeze(changed)
            elif (
                isinstance(subject, Tensor)
                and isinstance(result, Tensor)
                and _aliases(target, name, subject, result)
            ):
                op.result.storage = op.args[0].storage if op.args else op.result.storage
        self.ops.append(op)
        self.recorded += 1
        if not self.recorded % WINDOW:
            self.tensors.sweep()
        return op

    def produce(self, op: Op, result: Any) -> Any:
        """New values for what an op returned, in the same structure."""
        if isinstance(result, Tensor):
            value = self.tensors.fresh(result)
        elif type(result) is PackedSequence:
            value = Value(next(self.tensors.numbers))
            data = self.tensors.fresh(result.data)
            data.whole, data.owner, data.sites = value, (value, "data"), op.sites
            value.requires_grad, value.name = data.requires_grad, "packed"
        elif isinstance(result, (tuple, list)):
            return tuple([self.produce(op, item) for item in result])
        elif isinstance(result, dict):
            return {key: self.produce(op, item) for key, item in result.items()}
        else:
            return None
        value.op, value.sites = op.id, op.sites
        return value

    def object_value(self, built: Op | None = None) -> Value:
        value = Value(next(self.tensors.numbers))
        if built is not None:
            value.built, value.sites, value.op = built, built.sites, built.id
            built.role, built.result, built.regions, built.scope = "build", value, (), 0
        return value

    def may_doze(self) -> bool:
        """Whether the run is long, and its ops so small that recording them all would slow it."""
        rate = self.recorded / (time.monotonic() - self._started)
        return self.recorded > DOZE_AFTER_OPS and rate > DOZE_ABOVE_OPS_PER_SECOND

    def doze(self, dozing: bool) -> None:
        """While dozing, only an op that fails is recorded."""
        if dozing and not self.dozing:
            self.ops.clear()
            self.tensors.known = {key: value for key, value in self.tensors.known.items() if value.owner}
        self.dozing = dozing


_UNINTERESTING = ATOMS | {torch.Size, torch.layout, torch.utils.hooks.RemovableHandle}


def _aliases(target: Any, name: str, subject: Tensor, result: Tensor) -> bool:
    """Whether a result shares its operand's memory without being a view that autograd knows of."""
    return result is subject or name == "detach" or (name == "__get__" and target.__self__ is Tensor.data)


def _works_in_place(layer: Value) -> bool:
    return bool(getattr(layer.alive(), "inplace", False))
