"""Notices a NaN in a loss or a gradient, without making a device wait at every step."""

from __future__ import annotations

import math
import os
import sys
from collections import deque
from typing import TYPE_CHECKING, NamedTuple

import torch
from torch import Tensor

from ..frames import frames_above
from ..incident import Incident
from .copies import is_capturing
from .recorder import Recorder
from .records import TracedValue
from .tensors import PLAIN_TENSORS

if TYPE_CHECKING:
    from ..places import Site
    from ..session import Session

SCALED_NAN_STREAK = 25
"""A GradScaler skips a step whose loss overflowed. This many in a row, and it is not going to recover."""
STEPS_BETWEEN_READS, MOST_UNREAD = 10, 1000
_HAVE_NAN = (torch.float16, torch.bfloat16, torch.float32, torch.float64, torch.complex64, torch.complex128)
_MESSAGES = {"forward": "the loss is NaN", "backward": "a gradient is NaN", "optimizer": "a weight is NaN"}


class _Unread(NamedTuple):
    """Numbers that are still on their device, one for each of `values`."""

    numbers: Tensor
    values: list[TracedValue]
    phase: str
    step: int
    sites: list[Site]


def numbers_of(tensor: Tensor) -> Tensor | None:
    """The dense tensor in which a NaN would be, if it is of a kind that can be asked."""
    if (
        type(tensor) not in PLAIN_TENSORS
        or tensor.dtype not in _HAVE_NAN
        or tensor.is_meta
        or tensor.is_nested
    ):
        return None
    if tensor.is_sparse:
        return tensor.detach()._values()
    return tensor if tensor.layout is torch.strided else None


def is_read_late(tensor: Tensor) -> bool:
    return not tensor.is_cpu


class NanWatch:
    def __init__(self, recorder: Recorder, session: Session) -> None:
        self.recorder, self.session = recorder, session
        self.losses: deque[tuple[int, float]] = deque(maxlen=64)
        self.is_scaled = False
        self._streak = 0
        self._unread: list[_Unread] = []
        self._pid = os.getpid()

    @property
    def is_wanted(self) -> bool:
        return self.session.plan.nan

    def _may_look(self) -> bool:
        # A dispatch mode would count or trace our ops, and its tensors may hold nothing.
        return self.is_wanted and not torch._C._len_torch_dispatch_stack() and not is_capturing()

    def check_loss(self, roots: list[Tensor]) -> None:
        if not self._may_look():
            return
        for root in roots:
            is_dense = numbers_of(root) is root
            if is_dense and root.numel() == 1 and not root.is_complex():
                self._gather(root, [root], "forward")

    def check_gradients(self, parameters: list[Tensor]) -> None:
        if not self._may_look():
            return
        groups: dict[object, list[tuple[Tensor, Tensor]]] = {}
        for parameter in parameters:
            numbers = None if parameter.grad is None else numbers_of(parameter.grad)
            if numbers is not None:
                groups.setdefault((numbers.device, numbers.dtype), []).append((parameter, numbers))
        for group in groups.values():
            # A norm is NaN only for a NaN, and a device takes all of them in one launch.
            with torch.no_grad():
                norms = torch.stack(torch._foreach_norm([numbers for _, numbers in group]))
            self._gather(norms, [parameter for parameter, _ in group], "backward")

    def _gather(self, numbers: Tensor, tensors: list[Tensor], phase: str) -> None:
        recorder = self.recorder
        # A closer look needs the NaN's own step to be the last.
        if not is_read_late(numbers) or recorder.inspector is not None:
            read = [numbers.item()] if phase == "forward" else numbers.tolist()
            found = self._first_nan(read, phase, recorder.step)
            if found is not None:
                self.session.stop(_nan_in(recorder.tensors.value_of(tensors[found]), phase))
            return
        values = [recorder.tensors.value_of(tensor) for tensor in tensors]
        copy = numbers.detach().reshape(-1).to(torch.float32, copy=True)
        self._unread.append(_Unread(copy, values, phase, recorder.step, recorder.sites()))
        if recorder.step - self._unread[0].step >= STEPS_BETWEEN_READS or len(self._unread) > MOST_UNREAD:
            self.read_the_rest()

    def read_the_rest(self) -> None:
        """One read for all that has been gathered."""
        unread, self._unread = self._unread, []
        if not unread or os.getpid() != self._pid:  # a forked child cannot use its parent's device
            return
        device = unread[0].numbers.device
        read = torch.cat([it.numbers.to(device) for it in unread]).tolist()
        for gathered in unread:
            count = len(gathered.values)
            found = self._first_nan(read[:count], gathered.phase, gathered.step)
            del read[:count]
            if found is not None:
                incident = _nan_in(gathered.values[found], gathered.phase)
                incident.failure["step"] = gathered.step
                incident.failure["stack"] = self.session.places.user_stack(gathered.sites)
                self.session.stop(incident)
                return

    def _first_nan(self, numbers: list[float], phase: str, step: int) -> int | None:
        """Which of these losses or norms is a failure, if any."""
        if phase == "forward":
            self.losses.append((step, numbers[0]))
            self._streak = self._streak + 1 if math.isnan(numbers[0]) else 0
            if self._streak < (SCALED_NAN_STREAK if self.is_scaled else 1):
                return None
        return next((index for index, number in enumerate(numbers) if math.isnan(number)), None)


def _nan_in(value: TracedValue, phase: str) -> Incident:
    incident = nan_incident(phase)
    incident.nan_in = value
    return incident


def nan_incident(phase: str) -> Incident:
    return Incident.of("nan", "AssertionError", _MESSAGES[phase], frames_above(sys._getframe(1)), phase)
