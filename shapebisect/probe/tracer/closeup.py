"""A second run's closer look at the steps around a failure: it keeps values, and follows NaN."""

from __future__ import annotations

import contextlib
import functools
from typing import TYPE_CHECKING, Any

from torch import Tensor
from torch.nn.parameter import is_lazy

from .nans import nan_incident, numbers_of
from .recorder import Inspector, Recorder
from .records import Op, TracedValue, inputs_of, values_in
from .tensors import tensors_in
from .training import Training, Watcher, parameters_of

if TYPE_CHECKING:
    from ..session import Session

MOST_ELEMENTS, MOST_BYTES = 1 << 22, 1 << 29


class Trail:
    """For a value that is not finite: the op or node that made its NaN, and its first infinity."""

    def __init__(self, nan: Any = None, infinity: Any = None) -> None:
        self.nan, self.infinity = nan, infinity


def _follow(tensor: Tensor, maker: Any, before: list[Trail]) -> Trail | None:
    numbers = numbers_of(tensor)
    try:
        if numbers is None or numbers.isfinite().all():
            return None
        has_nan = bool(numbers.isnan().any())
    except RuntimeError:  # a batched tensor cannot be asked
        return None
    infinity = next((trail.infinity for trail in before if trail.infinity is not None), None)
    if not has_nan:
        return Trail(None, maker if infinity is None else infinity)
    return next((trail for trail in before if trail.nan is not None), Trail(maker, infinity))


class CloseUp(Inspector, Watcher):
    opens_layers = True

    def __init__(self, recorder: Recorder, training: Training, session: Session, seeks_nan: bool) -> None:
        self.recorder, self.training, self._seeks_nan = recorder, training, seeks_nan
        self._session = session
        self._last_written: dict[int, TracedValue] = {}
        """By storage."""
        self.active = True
        self._bytes = 0
        self._incoming: dict[int, Any] = {}
        self._node_trails: dict[Any, list[Trail]] = {}
        self._leaf_trails: dict[int, Trail] = {}

    def new_step(self, active: bool) -> None:
        self.active, self._bytes = active, 0
        self._incoming, self._leaf_trails, self._last_written = {}, {}, {}

    def _keep(self, value: TracedValue, tensor: Tensor) -> None:
        if tensor.is_nested or tensor.numel() > MOST_ELEMENTS or self._bytes > MOST_BYTES:
            return
        value.kept = tensor.detach().clone()
        self._bytes += tensor.numel() * tensor.element_size()

    def before(self, call: Any, form: str, args: Any, kwargs: Any) -> None:
        if getattr(call, "__name__", "") in ("__get__", "size", "dim"):
            return
        for tensor in tensors_in((args, kwargs)):
            value = self._current_value(tensor)
            # A weight changes under the optimizer unseen, so it is read at every use.
            if value.kept is None or (value.leaf and value.requires_grad):
                with contextlib.suppress(RuntimeError, ValueError):  # not every kind of tensor can be copied
                    self._keep(value, tensor)
                    value.trail = value.trail or _follow(tensor, value, [])

    def _current_value(self, tensor: Tensor) -> TracedValue:
        """A write through another view of its memory makes a new state of a tensor.

        Only the search for a NaN cuts the tensor from its history so: it runs one op alone, on these values.
        """
        old = self.recorder.tensors.value_of(tensor)
        written = self._last_written.get(old.storage)
        if written is None or written.id <= old.id or (old.leaf and old.requires_grad):
            return old
        new = self.recorder.tensors.fresh(tensor)
        new.storage, new.owner, new.batch, new.sites = old.storage, old.owner, old.batch, written.sites
        new.trail = _follow(tensor, new, [value.trail for value in (written, old) if value.trail])
        return new

    def after(self, op: Op, result: Any, noted: Any) -> None:
        before = [value.trail for value in inputs_of(op) if value.trail]
        for value in values_in(op.result):
            tensor = value.alive and value.alive()
            if tensor is not None and not is_lazy(tensor):
                self._keep(value, tensor)
                value.trail = _follow(tensor, op if inputs_of(op) else value, before)
                if op.writes and self._seeks_nan:
                    self._last_written[value.storage] = value

    def hook_nodes(self, nodes: set[Any]) -> list[Any]:
        self._node_trails = {}
        working = [node for node in nodes if node.next_functions and self.active]
        return [
            node.register_hook(functools.partial(self.recorder.guard, self._node_ran, node))
            for node in working
        ]

    def _node_ran(self, node: Any, outgoing: Any, incoming: Any) -> None:
        number = node._sequence_nr()
        self._incoming[number] = incoming
        before = self._node_trails.pop(node, [])
        for (following, _), gradient in zip(node.next_functions, outgoing):
            trail = (
                _follow(gradient, number, before) if following is not None and gradient is not None else None
            )
            if trail is not None:
                self._node_trails.setdefault(following, []).append(trail)
                if hasattr(following, "variable") and trail.nan is not None:
                    self._leaf_trails.setdefault(id(following.variable), trail)

    def origin(self, value: TracedValue, in_gradient: bool) -> Trail:
        """The ops that made the NaN in a value or in its gradient; or the data that brought it in."""
        if not in_gradient:
            return value.trail or Trail()
        trail = self._leaf_trails.get(id(value.alive and value.alive()), Trail())
        return Trail(self._with_gradient(trail.nan), self._with_gradient(trail.infinity))

    def _with_gradient(self, number: int | None) -> Op | None:
        op = None if number is None else self.training.op_of_node(number)
        if op is not None:
            arrived = self._incoming[max(n for n in range(*op.nodes) if n in self._incoming)]
            op.output, gradient = next((index, it) for index, it in enumerate(arrived) if it is not None)
            op.gradient = self.recorder.tensors.describe(gradient)
            op.gradient.kept = gradient
        return op

    def before_step(self, optimizer: Any) -> None:
        if self.active:
            for parameter in parameters_of(optimizer):
                self._keep(self.recorder.tensors.value_of(parameter), parameter)

    def after_step(self, optimizer: Any, op: Op) -> None:
        weights = map(numbers_of, parameters_of(optimizer))
        if self.training.nans.is_wanted and any(it is not None and it.isnan().any() for it in weights):
            incident = nan_incident("optimizer")
            incident.fault = op
            self._session.stop(incident)
