"""Runs a call of a model that is like an earlier one with the mode off, at the program's own speed.

One `Repeat` stands in the window for all of its ops. After a failure, `rebuild` puts the earlier call's ops
in its place.
"""

from __future__ import annotations

import itertools
from time import perf_counter
from typing import TYPE_CHECKING, Any, Callable, Hashable, Iterable, TypeVar

from torch import nn
from torch.autograd import _get_sequence_nr

from .recorder import Recorder, pop_mode, push_mode
from .records import Notes, Op, TracedValue, values_in
from .regions import current_regions
from .settings import settings_in_force
from .tensors import ATOMS, PLAIN_TENSORS, items_of, tensors_in
from .variables import ModuleCall, Variables

if TYPE_CHECKING:
    from .records import Call
    from .variables import SizeRead

Record = TypeVar("Record")
MOST_TEMPLATES, MOST_ITEMS = 32, 256


class Template:
    """One call of a model, recorded in full. Its ops and the values that they made have ids in `ids`."""

    def __init__(self, key: Hashable, inputs: list[TracedValue], first_id: int, recorder: Recorder) -> None:
        self.key, self.inputs = key, inputs
        self.ids = range(first_id, first_id)
        self.nodes = range(_get_sequence_nr(), 0)
        self.outputs: list[TracedValue] = []
        self.ops: list[Op] = []
        self.calls: list[ModuleCall] = []
        self.size_reads: list[SizeRead] = []
        self.is_confirmed = False
        """The call before it ran the same ops on the same shapes, as one with a growing cache does not."""
        self.share = 0.0
        """Of the call's time, what recording it took."""
        self.began = (recorder.guard.seconds, perf_counter())


class Repeat(Op):
    template: Template | None = None
    """None, if no recorded call is like this one."""

    def __init__(self, number: int, inputs: list[TracedValue], step: int) -> None:
        super().__init__(number, "repeat", None, inputs, {}, ())
        self.step, self.nodes = step, (_get_sequence_nr(), _get_sequence_nr())
        self.outputs: dict[int, TracedValue] = {}
        """By the id that each has in the template."""
        self.has_returned = False


class _History:
    """What is known of one model's calls."""

    def __init__(self) -> None:
        self.templates: dict[Hashable, Template] = {}
        self.must_be_recorded = False


def _outline(thing: Any, hidden: list[type]) -> object:
    """What decides the path and shapes of a call. Types whose content cannot be seen join `hidden`."""
    kind = type(thing)
    if kind in PLAIN_TENSORS and not thing.is_nested:
        return thing.shape, thing.dtype, thing.device, thing.requires_grad
    if kind in ATOMS:
        return kind if kind is float else thing  # a rate or a temperature changes at every step
    items = items_of(thing)
    if items is None or len(items) > MOST_ITEMS:
        hidden.append(kind)
        return kind
    return tuple([_outline(item, hidden) for item in items])


def _since(records: Iterable[Record], is_recent: Callable[[Record], bool]) -> list[Record]:
    return list(itertools.takewhile(is_recent, reversed(list(records))))[::-1]


def _course(template: Template) -> list[object]:
    return [(op.sites[:1], [value.shape for value in values_in(op.result)]) for op in template.ops]


def _needs_the_mode(op: Op) -> bool:
    """Steps are counted and checked through the mode, and Dynamo must find the patches lifted."""
    return op.form in ("backward", "optimizer") or (op.form == "wrapped" and type(op.target) is TracedValue)


class Repeats:
    def __init__(self, recorder: Recorder, variables: Variables) -> None:
        self.recorder, self.variables = recorder, variables
        self._histories = Notes()

    def plan(self, model: nn.Module, args: Any, kwargs: Any, sites: Any) -> Repeat | Template | None:
        """How this outermost call is to run: unrecorded, or recorded as a template, or only recorded."""
        recorder, pace = self.recorder, self.recorder.pace
        history: _History | None = self._histories.get(model)
        if history is None:  # a first call builds caches and lazy weights, so it is like no other
            self._histories.put(model, _History())
            return None
        pace.notice_steadiness()
        if not pace.is_steady or history.must_be_recorded or recorder.scope:
            return None
        hidden: list[type] = []
        modes = [(region.callee, region.args, *region.kwargs.values()) for region in current_regions()]
        place = [(id(code), offset) for code, offset in sites]
        key = (_outline((args, kwargs), hidden), *kwargs, vars(model)["training"], *modes, *place)
        pace.see((id(model), key))
        template = history.templates.get(key)
        if template is not None and not template.is_confirmed:
            template = None
        if pace.only_failures:
            return self._repeat(template, self._values(args, kwargs)) if history.templates else None
        if template is None:
            return Template(key, self._values(args, kwargs), next(recorder.tensors.numbers), recorder)
        if not hidden and pace.is_worth_skipping(len(template.ops), template.share):
            return self._repeat(template, self._values(args, kwargs))
        return None

    def _values(self, *given: object) -> list[TracedValue]:
        return [self.recorder.tensors.value_of(tensor) for tensor in tensors_in(given)]

    def _repeat(self, template: Template | None, inputs: list[TracedValue]) -> Repeat:
        recorder = self.recorder
        repeat = Repeat(recorder.tensors.reserve(len(template.ids) if template else 1), inputs, recorder.step)
        repeat.template, repeat.regions = template, current_regions()
        recorder.ops.append(repeat)
        recorder.pace.has_gaps = True
        return repeat

    def complete(self, model: nn.Module, template: Template, result: object) -> None:
        recorder, history = self.recorder, self._histories.get(model)
        first = template.ids.start
        template.ops = _since(recorder.ops, lambda op: op.id > first)
        template.outputs = self._values(result)
        template.ids = range(first, next(recorder.tensors.numbers))
        template.nodes = range(template.nodes.start, _get_sequence_nr())
        template.calls = _since(self.variables.calls, lambda call: call.start > first)
        template.size_reads = _since(self.variables.size_reads, lambda read: read.time > first)
        spent, began = template.began
        template.share = (recorder.guard.seconds - spent) / (perf_counter() - began)
        history.must_be_recorded = any(map(_needs_the_mode, template.ops))
        earlier = history.templates.get(template.key)
        template.is_confirmed = earlier is not None and _course(earlier) == _course(template)
        history.templates[template.key] = template
        if len(history.templates) > MOST_TEMPLATES:
            del history.templates[next(iter(history.templates))]

    def run(self, repeat: Repeat, call: Call, model: nn.Module, args: Any, kwargs: Any) -> Any:
        """A failure is read from this frame's variables."""
        recorder = self.recorder
        recorder.tick()
        pop_mode()
        try:
            result = call(model, *args, **kwargs)
        except Exception:
            settings = recorder.guard(settings_in_force)  # noqa: F841
            raise
        finally:
            push_mode(recorder.mode)
            repeat.nodes = (repeat.nodes[0], _get_sequence_nr())
        recorder.guard(self._returned, repeat, model, result)
        return result

    def _returned(self, repeat: Repeat, model: nn.Module, result: object) -> None:
        template, tensors = repeat.template, tensors_in(result)
        repeat.has_returned = True
        if template is None:
            return
        shapes = [None if tensor.is_nested else tensor.shape for tensor in tensors]
        made_nodes = repeat.nodes[1] - repeat.nodes[0]
        if made_nodes != len(template.nodes) or shapes != [value.shape for value in template.outputs]:
            # It took another path, for a reason that its arguments did not show.
            repeat.template = None
            self._histories.get(model).templates.pop(template.key, None)
            self.recorder.pace.surprise()
            return
        shift = repeat.id - template.ids.start
        for like, tensor in zip(template.outputs, tensors):
            if like.op in template.ids and like.id not in repeat.outputs:
                value = repeat.outputs[like.id] = self.recorder.tensors.fresh(tensor)
                value.id, value.op, value.sites = like.id + shift, like.op + shift, like.sites
                if like.storage in template.ids:
                    value.storage = like.storage + shift
