"""Keeps the first step and those unlike all before, in which the tool looks for slips that raise nothing."""

from __future__ import annotations

import itertools
import math
from typing import TYPE_CHECKING, Any, Hashable

import torch
from torch import Tensor
from torch.nn import Parameter

from .copies import is_capturing
from .export import Exporter, ancestry
from .nans import numbers_of
from .records import Op, TracedValue, inputs_of, values_in
from .standings import Clearing, Standing, Standings
from .training import parameters_of

if TYPE_CHECKING:
    from torch.optim import Optimizer

    from .layers import Layers
    from .recorder import Recorder
    from .training import Training

FIRST_STEPS = 3
"""Of these, a step that is like an earlier one still gives the results that outlive it."""
MOST_OPS, MOST_OPS_OF_A_LATER_STEP = 12_000, 3000
NEAREST_OPS, SMALL_ELEMENTS = 40, 1 << 16


def _living_graphs(op: Op) -> list[TracedValue]:
    """Its results that are still alive, and so keep their autograd graphs alive."""
    with_graphs = [value for value in values_in(op.result) if value.requires_grad and not value.leaf]
    return [value for value in with_graphs if value.alive and value.alive() is not None]


def _is_dense(thing: Any) -> bool:
    return thing is not None and numbers_of(thing) is thing


def _may_read_numbers() -> bool:
    return not torch._C._len_torch_dispatch_stack() and not is_capturing()


class Survey:
    """It holds records, and no tensor of the program's. They are spelled out only when the run ends."""

    def __init__(self, recorder: Recorder, layers: Layers, training: Training) -> None:
        self._recorder, self._layers, self._training = recorder, layers, training
        self._standings = Standings()
        self._ops: list[Op] = []
        self._last_id = 0
        self._seen: set[Hashable] = set()
        self._paths: dict[int, str] = {}
        self._parameters: dict[int, Standing] = {}
        self._holding_graphs: set[int] = set()
        self._clearings: dict[int, Clearing] = {}
        self._is_infinite: dict[int, bool] = {}
        self._contents: list[tuple[TracedValue, Tensor]] = []
        self._must_keep_step = False

    def before_backward(self, roots: list[Tensor]) -> None:
        if not _may_read_numbers():
            return
        self._standings.before_backward()
        nans = self._training.nans
        if self._is_infinite or not nans.losses or not math.isinf(nans.losses[-1][1]):
            return
        # A GradScaler skips a step whose loss overflowed, so one such step is no news.
        recent = list(nans.losses)[-FIRST_STEPS:]
        if not nans.is_scaled or sum(math.isinf(loss) for _, loss in recent) == FIRST_STEPS:
            self._note_infinities(roots[0])

    def _note_infinities(self, root: Tensor) -> None:
        # A device's loss is read some steps late, so this one need not be the infinite one.
        if not _is_dense(root) or not root.isinf().any():
            return
        recorder = self._recorder
        loss = recorder.tensors.value_of(root)
        window = list(recorder.ops)
        makings = ancestry(window, [op for op in window if op.id == loss.op])[:NEAREST_OPS]
        for value in (loss, *(value for op in makings for value in inputs_of(op))):
            tensor: Any = value.alive and value.alive()
            if _is_dense(tensor) and value.id not in self._is_infinite:
                self._is_infinite[value.id] = bool(tensor.isinf().any())
                if tensor.numel() <= SMALL_ELEMENTS:
                    self._contents.append((value, tensor.detach().to("cpu", copy=True)))
        self._must_keep_step = True
        recorder.pace.surprise()

    def before_step(self, optimizer: Optimizer) -> None:
        if _may_read_numbers():
            clearing = self._standings.before_step(optimizer, parameters_of(optimizer))
            self._clearings[self._training.value_of(optimizer).id] = clearing

    def end_step(self) -> None:
        recorder = self._recorder
        is_routine = recorder.pace.is_steady and not recorder.pace.is_new and not self._must_keep_step
        if is_routine and recorder.step > FIRST_STEPS + 2:
            self._last_id = max(self._last_id, recorder.ops[-1].id)
            return
        ops = self._ops_since_last_time()
        if not ops:
            return
        step = ops[-1].step
        sights = {(id(op.sites[0][0]), op.sites[0][1], op.training, not op.regions) for op in ops if op.sites}
        is_news = not sights <= self._seen
        self._seen |= sights
        if self._must_keep_step or (is_news and len(self._ops) < MOST_OPS):
            self._must_keep_step = False
            self._keep(ops if step <= FIRST_STEPS else ops[-MOST_OPS_OF_A_LATER_STEP:])
        elif step <= FIRST_STEPS + 1:  # what follows an optimizer's step belongs to the next
            self._keep([op for op in ops if _living_graphs(op)])
        if step == FIRST_STEPS:
            self._holding_graphs = {value.id for op in self._ops for value in _living_graphs(op)}

    def _ops_since_last_time(self) -> list[Op]:
        # An op that wraps others is given its id before them, and joins the window after them.
        fresh = list(itertools.takewhile(lambda op: op.id > self._last_id, reversed(self._recorder.ops)))
        self._last_id = max((op.id for op in fresh), default=self._last_id)
        return sorted((op for op in fresh if op.form != "repeat"), key=lambda op: op.id)

    def _keep(self, ops: list[Op]) -> None:
        """Note now what can be known only while the model lives."""
        self._ops += ops
        for optimizer in self._training.optimizers.things():
            self._standings.enrol(optimizer, parameters_of(optimizer))
        paths = self._layers.paths()
        for op in ops:
            given = inputs_of(op)
            held = [
                it
                for value in given
                for it in (*value.parts, *(inputs_of(value.built) if value.built else ()))
            ]
            for value in (*given, *held):
                thing = value.alive and value.alive()
                if id(thing) in paths:
                    self._paths[value.id] = paths[id(thing)]
                if type(thing) is Parameter:
                    self._parameters[value.id] = self._standings.of(thing)

    def conclude(self) -> tuple[dict[str, Any], list[bytes]] | None:
        """A trace of all that was kept. None if there is nothing to judge."""
        self.end_step()
        evaluating = [op for op in self._ops if not op.training and _living_graphs(op)]
        self._holding_graphs |= {value.id for op in evaluating for value in _living_graphs(op)}
        ops = self._ops if self._training.has_begun else evaluating
        if not ops:
            return None
        out = Exporter(self._recorder.places, {})
        for op in ops:
            out.op(op)
        for value, tensor in self._contents:
            out.content(value, tensor)
        for number, entry in out.values.items():
            entry["path"] = self._paths.get(number, "")
        trace = {
            "ops": out.ops,
            "values": list(out.values.values()),
            "places": out.place_list,
            "batches": out.batches,
            "recorded": self._recorder.pace.recorded,
            "survey": self._facts(),
            **dict.fromkeys(("raiser", "fault", "origin", "fetching")),
            **{key: [] for key in ("switches", "earlier", "largest")},
        }
        return trace, out.blobs

    def _facts(self) -> dict[str, Any]:
        parameters = self._parameters.items()
        return {
            "parameters": list(self._parameters),
            "optimized": [number for number, standing in parameters if standing.is_optimized],
            "trained": [number for number, standing in parameters if standing.is_trained],
            "starved": [number for number, it in parameters if it.is_stepped and not it.is_trained],
            "never_cleared": [number for number, it in self._clearings.items() if it.never_happens],
            "infinite": [number for number, is_infinite in self._is_infinite.items() if is_infinite],
            "finite": [number for number, is_infinite in self._is_infinite.items() if not is_infinite],
            "holding_graphs": sorted(self._holding_graphs),
            "is_scaled": self._training.nans.is_scaled,
        }
