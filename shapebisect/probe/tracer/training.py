"""Follows backward passes and optimizer steps, counts the steps, and notices NaN."""

from __future__ import annotations

import functools
import inspect
import math
import sys
import weakref
from collections import deque
from typing import Any, Callable

import torch
from torch import Tensor
from torch.optim import Optimizer

from ..places import USER
from .layers import is_default
from .patches import Patches
from .recorder import BACKWARDS, Recorder, is_compiling
from .records import Notes, Op, Value
from .tensors import tensors_in

SCALED_NAN_STREAK = 25
"""A GradScaler skips a step whose loss overflowed. This many in a row, and it is not going to recover."""


def graph_nodes(roots: list[Tensor]) -> set[Any]:
    todo = [root.grad_fn for root in roots if root.grad_fn is not None]
    nodes = set(todo)
    while todo:
        for node, _ in todo.pop().next_functions:
            if node is not None and node not in nodes:
                nodes.add(node)
                todo.append(node)
    return nodes


def holds_nan(tensor: Tensor) -> bool:
    if tensor.is_meta or type(tensor) not in (Tensor, torch.nn.Parameter):
        return False
    dense = tensor.detach() if tensor.layout is torch.strided else tensor.detach()._values()
    # The sum needs no temporary; but it is NaN for infinities of both signs too, hence the second look.
    return bool(dense.sum().isnan()) and bool(dense.isnan().any())


def parameters_of(optimizer: Any) -> list[Tensor]:
    return [parameter for group in optimizer.param_groups for parameter in group["params"]]


class Watcher:
    """Is told of backward passes and steps. The default does nothing with that."""

    def hook_nodes(self, nodes: set[Any]) -> list[Any]:
        return []

    def before_step(self, optimizer: Any) -> None:
        pass

    def after_step(self, optimizer: Any, op: Op) -> None:
        pass


class Training:
    def __init__(
        self, recorder: Recorder, patches: Patches, session: Any, on_step: Callable[[], None]
    ) -> None:
        self.recorder = recorder
        self.session = session
        self.watcher = Watcher()
        self.node = -1
        """The sequence number of the autograd node that runs now, or that ran last."""
        self.hook: Op | None = None
        """The op that registered the tensor hook that has run since."""
        self.losses: deque[tuple[int, float]] = deque(maxlen=64)
        self.has_begun = False
        self._on_step = on_step
        self.watches_nan = session.plan.nan
        self._built = Notes()
        self._values = Notes()
        self._steps = Notes()
        self._has_stepped = False
        self._scaled = False
        self._nan_streak = 0
        recorder.special.update(dict.fromkeys(BACKWARDS, self._backward))
        patches.replace(Optimizer, "__init__", self._building)
        patches.replace(Optimizer, "profile_hook_step", lambda hook: lambda step: self._stepping(hook(step)))
        patches.replace(Optimizer, "zero_grad", self._zeroing, liftable=True)
        patches.replace(getattr(torch.amp, "GradScaler", torch.cuda.amp.GradScaler), "scale", self._scaling)

    def op_of_node(self, number: int) -> Op | None:
        """The forward op that made an autograd node: the innermost, which was recorded first."""
        return next((op for op in self.recorder.ops if op.nodes[0] <= number < op.nodes[1]), None)

    def _entering(self, number: int, gradients: Any) -> None:
        self.node, self.hook = number, None
        self.recorder.tick()

    def _backward(self, func: Any, args: Any, kwargs: Any) -> Any:
        recorder = self.recorder
        if torch._C._are_functorch_transforms_active():
            return func(*args, **kwargs)
        self.has_begun, self.node, self.hook = True, -1, None
        roots = tensors_in(args[0])
        accumulates = func is not torch.autograd.grad
        if accumulates and self.watches_nan:
            self._check_loss(roots)
        handles = []
        if not recorder.dozing:
            nodes = graph_nodes(roots)
            # Only a pre-hook is sure to have run for the node that raises.
            for node in nodes:
                if node.next_functions:
                    handles.append(
                        node.register_prehook(functools.partial(self._entering, node._sequence_nr()))
                    )
            handles += self.watcher.hook_nodes(nodes)
            del nodes
        try:
            result = recorder.run(func, "backward", func, args, kwargs)
        finally:
            for handle in handles:
                handle.remove()
        if accumulates and not self._built.things() and not self._has_stepped:
            self._check_leaves(roots)
            self._advance(recorder.step + 1)
        return result

    def _check_loss(self, roots: list[Tensor]) -> None:
        for root in roots:
            if type(root) is not Tensor or root.is_meta or root.numel() != 1 or root.is_complex():
                continue
            loss = root.item()
            self.losses.append((self.recorder.step, loss))
            self._nan_streak = self._nan_streak + 1 if math.isnan(loss) else 0
            if self._nan_streak >= (SCALED_NAN_STREAK if self._scaled else 1):
                self._found_nan("forward", "the loss is NaN", root)

    def _check_leaves(self, roots: list[Tensor]) -> None:
        """With no optimizer, gradients are checked as soon as they exist."""
        if self.watches_nan and not self.recorder.dozing and not self._scaled:
            self._check_gradients([node.variable for node in graph_nodes(roots) if hasattr(node, "variable")])

    def _check_gradients(self, parameters: list[Tensor]) -> None:
        for parameter in parameters:
            if parameter.grad is not None and holds_nan(parameter.grad):
                self._found_nan("backward", "a gradient is NaN", parameter)

    def _found_nan(self, phase: str, message: str, tensor: Tensor) -> None:
        self.session.stop("nan", phase, message, {"nan_in": self.recorder.tensors.value_of(tensor)})

    def _scaling(self, scale: Any) -> Any:
        def scaling(scaler: Any, outputs: Any) -> Any:
            self._scaled = self._scaled or scaler.is_enabled()
            return scale(scaler, outputs)

        return scaling

    def _building(self, initialise: Any) -> Any:
        def __init__(optimizer: Any, *args: Any, **kwargs: Any) -> None:
            if not is_compiling():
                self._built.put(optimizer, self.recorder.sites(sys._getframe(1)))
            initialise(optimizer, *args, **kwargs)

        return __init__

    def _value_of(self, optimizer: Any) -> Value:
        """The optimizer as a repro would build it, from its first group's settings."""
        value: Value | None = self._values.get(optimizer)
        if value is None:
            signature = inspect.signature(type(optimizer).__init__).parameters
            settings = {
                key: setting
                for key, setting in optimizer.param_groups[0].items()
                if key != "params" and key in signature and not is_default(setting, signature[key].default)
            }
            built = self.recorder.begin("call", type(optimizer), [parameters_of(optimizer)], settings, None)
            built.sites = self._built.get(optimizer) or ()
            value = self.recorder.object_value(built)
            value.alive, value.name = weakref.ref(optimizer), "optimizer"
            self._values.put(optimizer, value)
        return value

    def _zeroing(self, zero_grad: Any) -> Any:
        def zeroing(optimizer: Any, *args: Any, **kwargs: Any) -> Any:
            if not self.recorder.is_on():
                return zero_grad(optimizer, *args, **kwargs)
            with self.recorder.switched(False):
                shown = ((self._value_of(optimizer), *args), kwargs)
                return self.recorder.run(
                    zero_grad, "optimizer", "zero_grad", (optimizer, *args), kwargs, shown
                )

        return zeroing

    def _stepping(self, step: Any) -> Any:
        recorder = self.recorder
        code = getattr(inspect.unwrap(step), "__code__", None)
        is_users = code is not None and self.session.places[code.co_filename] == USER

        @functools.wraps(step)
        def stepping(optimizer: Any, *args: Any, **kwargs: Any) -> Any:
            if is_compiling() or not recorder.is_on():
                return step(optimizer, *args, **kwargs)
            closure = kwargs.get("closure", args[0] if args else None)
            if is_users:
                result = step(optimizer, *args, **kwargs)
            else:
                with recorder.switched(False):
                    if callable(closure):
                        args, kwargs = args[1:], {**kwargs, "closure": self._traced(closure, optimizer)}
                    else:
                        self._before_step(optimizer)
                    shown: Any = ((self._value_of(optimizer),), {})
                    result = recorder.run(step, "optimizer", "step", (optimizer, *args), kwargs, shown)
                    if not recorder.dozing:
                        self.watcher.after_step(optimizer, recorder.ops[-1])
            self._has_stepped = self.has_begun = True
            self._steps.put(optimizer, (self._steps.get(optimizer) or 0) + 1)
            self._advance(max(recorder.step, self._steps.get(optimizer) + 1))
            return result

        return stepping

    def _traced(self, closure: Any, optimizer: Any) -> Any:
        def traced() -> Any:
            with self.recorder.switched(True):
                loss = closure()
            self._before_step(optimizer)
            return loss

        return traced

    def _before_step(self, optimizer: Any) -> None:
        # A fused optimizer is handed a GradScaler's overflows, and skips the step itself.
        if self.recorder.dozing or getattr(optimizer, "found_inf", None) is not None:
            return
        if self.watches_nan:
            self._check_gradients(parameters_of(optimizer))
        self.watcher.before_step(optimizer)

    def _advance(self, step: int) -> None:
        self.recorder.step = step
        self.session.forget_logged_error()
        self._on_step()
