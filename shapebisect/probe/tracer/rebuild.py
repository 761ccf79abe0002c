"""After a failure, fills in the ops that ran unrecorded from those of a call or a step like theirs."""

from __future__ import annotations

import copy
from collections import deque
from typing import Any, Callable, Iterable

from .export import ancestry
from .recorder import Recorder
from .records import Body, Construct, Op, TracedValue, inputs_of
from .repeats import Repeat, Template
from .variables import MOST_NOTED, ModuleCall, SizeRead, Variables


def _replaced(frozen: Any, change: Callable[[Any], Any]) -> Any:
    """Frozen arguments, with `change` applied to each value and body."""
    if isinstance(frozen, (TracedValue, Body)):
        return change(frozen)
    if type(frozen) in (list, tuple):
        return type(frozen)(_replaced(item, change) for item in frozen)
    if type(frozen) is dict:
        return {key: _replaced(item, change) for key, item in frozen.items()}
    if type(frozen) is slice:
        return slice(*_replaced((frozen.start, frozen.stop, frozen.step), change))
    if type(frozen) is Construct:
        return Construct(frozen.callee, *_replaced(frozen.args, change), **_replaced(frozen.kwargs, change))
    return frozen


class _Copier:
    """Copies a template's records into the ids that a repeat has reserved."""

    def __init__(self, repeat: Repeat, template: Template) -> None:
        self._repeat, self._ids = repeat, template.ids
        self._node_shift = repeat.nodes[0] - template.nodes.start
        pairs = list(zip(template.inputs, repeat.args))
        self._values: dict[int, TracedValue] = {**{like.id: value for like, value in pairs}, **repeat.outputs}
        self._storages = {like.storage: value.storage for like, value in pairs}

    def number(self, number: int) -> int:
        return number + self._repeat.id - self._ids.start if number in self._ids else number

    def frozen(self, frozen: Any) -> Any:
        return _replaced(frozen, lambda it: self._body(it) if isinstance(it, Body) else self._value(it))

    def _body(self, like: Body) -> Body:
        body = Body(self.number(like.scope))
        body.params, body.result = self.frozen(like.params), self.frozen(like.result)
        return body

    def _value(self, like: TracedValue) -> TracedValue:
        if like.id in self._values:
            return self._values[like.id]
        is_a_layer_or_weight = (like.built and like.alive) or (like.owner and not like.whole)
        if like.id not in self._ids or is_a_layer_or_weight:
            return like
        value = self._values[like.id] = copy.copy(like)
        value.id, value.op = self.number(like.id), self.number(like.op)
        value.storage = self._storages.get(like.storage, self.number(like.storage))
        value.alive = value.kept = None  # what it held is that of another step
        value.whole, value.owner = self.frozen(like.whole), self.frozen(like.owner)
        value.built = like.built and self.op(like.built)
        return value

    def op(self, like: Op) -> Op:
        op = copy.copy(like)
        op.id, op.scope, op.step = self.number(like.id), self.number(like.scope), self._repeat.step
        op.nodes = (like.nodes[0] + self._node_shift, like.nodes[1] + self._node_shift)
        op.target, op.args, op.kwargs, op.result, op.writes = self.frozen(
            (like.target, like.args, like.kwargs, like.result, like.writes)
        )
        return op

    def call(self, like: ModuleCall) -> ModuleCall:
        call = copy.copy(like)
        call.start, call.end = self.number(like.start), self.number(like.end)
        call.args, call.kwargs, call.result = self.frozen((like.args, like.kwargs, like.result))
        return call

    def size_read(self, like: SizeRead) -> SizeRead:
        return SizeRead(self.number(like.time), like.sites, self._value(like.value))


def expand_repeats(recorder: Recorder, variables: Variables, failing: Repeat | None) -> None:
    """Put in place of the latest repeats the ops that they stand for, as many as the window holds."""
    room = recorder.ops.maxlen or 0
    latest_first: list[Op] = []
    calls, size_reads = list(variables.calls), list(variables.size_reads)
    for op in reversed(list(recorder.ops)):
        if not isinstance(op, Repeat):
            latest_first.append(op)
        elif op.template is not None and (op.has_returned or op is failing):
            copier = _Copier(op, op.template)
            latest_first += [copier.op(like) for like in reversed(op.template.ops)]
            calls += map(copier.call, op.template.calls)
            size_reads += map(copier.size_read, op.template.size_reads)
        if len(latest_first) >= room:
            break
    recorder.ops = deque(reversed(latest_first), maxlen=room)
    variables.calls = deque(sorted(calls, key=lambda call: call.start), MOST_NOTED)
    variables.size_reads = deque(sorted(size_reads, key=lambda read: read.time), MOST_NOTED)


def join_to_repeat(failed: Op | None, repeat: Repeat, recorder: Recorder, variables: Variables) -> None:
    """Cut a repeat's ops off at the one that failed, and give that the history of its likeness."""
    inside = [op for op in recorder.ops if op.id > repeat.id and op is not failed]
    alike = _alike(failed, inside) if failed else []
    # A line may run many times in one call. Autograd's count of nodes tells how far this call had come.
    like = min(alike, key=lambda op: abs(op.nodes[0] - repeat.nodes[1]), default=None)
    end = like.id if like is not None else repeat.id + 2  # the model's own call has the first id
    keep = [op for op in recorder.ops if op.id < end and op is not failed]
    if failed is not None:
        failed.regions, failed.scope = (like or repeat).regions, 0
        keep.append(failed)
    if failed is not None and like is not None:
        _take_operands(failed, like, recorder)
        for op in keep:  # what enclosed it never returned, and is not among them
            if op.scope == like.scope:
                op.scope = 0
    recorder.ops = deque(keep, maxlen=recorder.ops.maxlen)
    for call in variables.calls:
        if call.start < end <= call.end:
            call.end, call.result = 0, None
    variables.calls = deque((call for call in variables.calls if call.start < end), MOST_NOTED)
    variables.size_reads = deque((read for read in variables.size_reads if read.time < end), MOST_NOTED)


def join_to_earlier_step(failed: Op, recorder: Recorder) -> None:
    """Give an op that failed in an unrecorded step the history of its last recorded run."""
    earlier = _alike(failed, (op for op in recorder.ops if op.step < failed.step))
    if not earlier or any(value.op for value in inputs_of(failed) if value.shape is not None):
        return
    like = earlier[-1]
    history = [op for op in ancestry(list(recorder.ops), [like])[1:] if op.step == like.step]
    for op in (like, *history):
        for value in inputs_of(op):
            value.kept = value.batch = None
    for op in history:
        op.step = failed.step
    _take_operands(failed, like, recorder)


def _tensor_inputs(op: Op) -> list[TracedValue]:
    return [value for value in inputs_of(op) if value.shape is not None]


def _alike(failed: Op, ops: Iterable[Op]) -> list[Op]:
    """The ops of the same expression, reached by the same path, on operands of the same shapes."""

    def outline(op: Op) -> object:
        layer = op.target if op.form == "layer" else None
        return layer, op.sites, [(value.shape, value.dtype) for value in _tensor_inputs(op)]

    wanted = outline(failed)
    return [op for op in ops if op.sites == failed.sites and outline(op) == wanted]


def _take_operands(failed: Op, like: Op, recorder: Recorder) -> None:
    """Operands that no recorded op made become those of `like`, with what they hold now."""
    taken = {}
    for mine, theirs in zip(_tensor_inputs(failed), _tensor_inputs(like)):
        if not mine.op and theirs.op and mine.owner is None and mine.batch is None:
            taken[mine.id] = theirs
            theirs.alive, theirs.kept = mine.alive, mine.kept
            tensor = mine.alive and mine.alive()
            if tensor is not None:
                recorder.tensors.known[id(tensor)] = theirs
    failed.args, failed.kwargs = _replaced(
        (failed.args, failed.kwargs), lambda it: taken.get(it.id, it) if isinstance(it, TracedValue) else it
    )
