"""Follows the training of a run that is not traced: its steps, losses and weights."""

from __future__ import annotations

import contextlib
import functools
import math
import sys
import time
from typing import Any, Callable

from ..protocol import Account, Rehearsal

MOST_LOSSES = 200
NAN_STREAK = 25
"""A GradScaler skips the steps whose loss overflowed, so only this many in a row count."""


class Watch:
    """`tell` is called after each step, with an ending if the run has gone far enough."""

    def __init__(self, asked: Rehearsal, tell: Callable[[str], None]) -> None:
        self._asked, self._tell = asked, tell
        self._steps = self._streak = 0
        self._losses: list[str] = []
        self._has_optimizer = False
        self._in_this_step: set[int] = set()
        self._weights: dict[int, tuple[Any, float]] = {}
        """Each with its largest magnitude before its first step."""
        self._trained: set[int] = set()
        self._enough_at = math.inf

    def install(self, torch: Any) -> None:
        self._torch = torch
        backward, optimizer = torch.autograd.backward, torch.optim.Optimizer
        build = optimizer.__init__

        @functools.wraps(backward)
        def watched_backward(tensors: Any, *args: Any, **kwargs: Any) -> Any:
            self._unseen(self._note_loss, tensors)
            result = backward(tensors, *args, **kwargs)
            if not self._has_optimizer:
                self._advance()
            return result

        @functools.wraps(build)
        def watched_build(built: Any, *args: Any, **kwargs: Any) -> None:
            self._has_optimizer = True
            build(built, *args, **kwargs)

        torch.autograd.backward = watched_backward
        hooks = sys.modules[optimizer.__module__]
        if hasattr(hooks, "register_optimizer_step_pre_hook"):  # from torch 2.0
            optimizer.__init__ = watched_build
            hooks.register_optimizer_step_pre_hook(lambda it, *_: self._unseen(self._before_step, it))
            hooks.register_optimizer_step_post_hook(lambda it, *_: self._unseen(self._after_step, it))

    def _unseen(self, action: Callable[[Any], None], subject: Any) -> None:
        """By the recorder. A value that cannot be read, as in a CUDA graph or under vmap, is passed over."""
        torch = self._torch
        if getattr(getattr(torch, "compiler", None), "is_compiling", bool)():
            return
        if torch.cuda._initialized and getattr(torch.cuda, "is_current_stream_capturing", bool)():
            return
        hidden = getattr(torch._C, "DisableTorchFunction", contextlib.nullcontext)
        with hidden(), torch.no_grad(), contextlib.suppress(RuntimeError, TypeError, AttributeError):
            action(subject)

    def _note_loss(self, tensors: Any) -> None:
        loss = float((tensors if self._torch.is_tensor(tensors) else tensors[0]).detach().sum())
        if len(self._losses) < MOST_LOSSES:
            self._losses.append(repr(loss))
        self._streak = 0 if math.isfinite(loss) else self._streak + 1
        may_stop = self._streak and self._asked["stops_at_nan"]
        if may_stop and (self._streak >= NAN_STREAK or not self._weights_are_finite()):
            self._tell("nan")

    def _before_step(self, optimizer: Any) -> None:
        for weight in _weights_of(optimizer):
            if id(weight) not in self._weights:
                self._weights[id(weight)] = (weight, _norm(weight))

    def _after_step(self, optimizer: Any) -> None:
        for weight in _weights_of(optimizer):
            gradient = None if id(weight) in self._trained else weight.grad
            if gradient is not None and (gradient.is_sparse or bool((gradient != 0).any())):
                self._trained.add(id(weight))
        # Optimizers that take turns, as a GAN's do, make one step together.
        if id(optimizer) in self._in_this_step or not self._in_this_step:
            self._in_this_step.clear()
            self._advance()
        self._in_this_step.add(id(optimizer))

    def _advance(self) -> None:
        self._steps += 1
        if self._steps == self._asked["enough_steps"]:
            self._enough_at = time.monotonic() + self._asked["patience"]
        self._tell("enough" if time.monotonic() >= self._enough_at else "")

    def _weights_are_finite(self) -> bool:
        norms: list[tuple[float, float]] = []
        if self._weights:
            weights = list(self._weights.values())
            self._unseen(norms.extend, ((first, _norm(weight)) for weight, first in weights))
        return all(math.isfinite(now) for first, now in norms if math.isfinite(first))

    def so_far(self) -> Account:
        idle = len(self._weights.keys() - self._trained)
        return Account(steps=self._steps, losses=self._losses, trained=len(self._trained), idle=idle)

    def at_the_end(self) -> Account:
        return Account(finite=self._weights_are_finite() and not self._streak)


def _weights_of(optimizer: Any) -> list[Any]:
    return [weight for group in optimizer.param_groups for weight in group["params"] if weight.requires_grad]


def _norm(weight: Any) -> float:
    return float(weight.detach().abs().max()) if weight.numel() else 0.0
