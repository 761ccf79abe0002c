"""Follows what optimizers do with parameters and gradients over the whole run, at almost no cost a step."""

from __future__ import annotations

from typing import TYPE_CHECKING

from torch import Tensor

from .nans import numbers_of
from .records import Notes, OwnRef

if TYPE_CHECKING:
    from torch.optim import Optimizer

WATCHED_STEPS, WATCHED_BACKWARD_PASSES = 3, 16
"""To see whether a gradient was zeroed is to read from its device, so it is done only so often."""


class Standing:
    """Of one parameter, which it outlives."""

    is_optimized = False
    is_stepped = False
    is_trained = False


class Clearing:
    """Whether an optimizer's gradients are cleared between its steps. It outlives the optimizer."""

    def __init__(self) -> None:
        self._steps = self._backward_passes = 0
        self._verdicts: list[bool] = []
        self._applied: tuple[OwnRef, OwnRef] | None = None
        """One parameter, and the gradient that the last step applied, until that is seen cleared."""

    @property
    def never_happens(self) -> bool:
        return bool(self._verdicts) and not any(self._verdicts)

    def before_backward(self) -> None:
        self._backward_passes += 1
        if self._backward_passes > WATCHED_BACKWARD_PASSES or not self._is_still_there():
            self._applied = None

    def before_step(self, parameters: list[Tensor]) -> None:
        self._steps += 1
        if 1 < self._steps <= WATCHED_STEPS and self._backward_passes:
            self._verdicts.append(not self._is_still_there())
        self._applied, self._backward_passes = None, 0
        if self._steps < WATCHED_STEPS:
            for parameter in parameters:
                if _has_gradient(parameter) and numbers_of(parameter.grad) is parameter.grad:
                    self._applied = OwnRef(parameter), OwnRef(parameter.grad)

    def _is_still_there(self) -> bool:
        if self._applied is None:
            return False
        parameter, gradient = (reference() for reference in self._applied)
        if parameter is None or gradient is None:
            return False
        return parameter.grad is gradient and bool(gradient.any())


class _Watched:
    """Of one optimizer."""

    def __init__(self) -> None:
        self.parameter_count = 0
        self.untrained: list[tuple[OwnRef, Standing]] = []
        self.clearing = Clearing()


class Standings:
    def __init__(self) -> None:
        self._standings = Notes()
        self._optimizers = Notes()

    def of(self, parameter: Tensor) -> Standing:
        if self._standings.get(parameter) is None:
            self._standings.put(parameter, Standing())
        standing: Standing = self._standings.get(parameter)
        return standing

    def enrol(self, optimizer: Optimizer, parameters: list[Tensor]) -> _Watched:
        if self._optimizers.get(optimizer) is None:
            self._optimizers.put(optimizer, _Watched())
        watched: _Watched = self._optimizers.get(optimizer)
        if watched.parameter_count != len(parameters):
            watched.parameter_count = len(parameters)
            watched.untrained = [(OwnRef(it), self.of(it)) for it in parameters]
            for _, standing in watched.untrained:
                standing.is_optimized = True
        return watched

    def before_backward(self) -> None:
        for optimizer in self._optimizers.things():
            self._optimizers.get(optimizer).clearing.before_backward()

    def before_step(self, optimizer: Optimizer, parameters: list[Tensor]) -> Clearing:
        watched = self.enrol(optimizer, parameters)
        for reference, standing in watched.untrained:
            standing.is_stepped = True
            standing.is_trained = standing.is_trained or _has_gradient(reference())
        watched.untrained = [pair for pair in watched.untrained if not pair[1].is_trained]
        watched.clearing.before_step(parameters)
        return watched.clearing


def _has_gradient(parameter: Tensor | None) -> bool:
    return parameter is not None and parameter.is_leaf and parameter.grad is not None
