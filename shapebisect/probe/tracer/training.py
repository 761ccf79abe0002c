"""Follows backward passes and optimizer steps, and counts the steps."""

from __future__ import annotations

import functools
import inspect
import weakref
from types import FrameType
from typing import TYPE_CHECKING, Any, Callable

import torch
from torch import Tensor
from torch.optim import Optimizer

from ..passive import attributes
from ..places import USER
from ..stand_in import StandIn
from .nans import NanWatch
from .patches import Patches
from .recipes import is_default
from .recorder import BACKWARDS, Recorder, is_compiling
from .records import Notes, Op, TracedValue
from .tensors import tensors_in

if TYPE_CHECKING:
    from ..session import Session
    from .records import Call
    from .survey import Survey


def graph_nodes(roots: list[Tensor]) -> set[Any]:
    todo = [root.grad_fn for root in roots if root.grad_fn is not None]
    nodes = set(todo)
    while todo:
        for node, _ in todo.pop().next_functions:
            if node is not None and node not in nodes:
                nodes.add(node)
                todo.append(node)
    return nodes


def groups_of(optimizer: Optimizer) -> list[dict[str, Any]]:
    """A wrapper, whose `param_groups` is a property, has none: the optimizer inside it is seen instead."""
    return list(attributes(optimizer).get("param_groups", ()))


def parameters_of(optimizer: Optimizer) -> list[Tensor]:
    return [parameter for group in groups_of(optimizer) for parameter in group["params"]]


class Watcher:
    """Is told of backward passes and steps. The default does nothing with that."""

    def hook_nodes(self, nodes: set[Any]) -> list[Any]:
        return []

    def before_step(self, optimizer: Optimizer) -> None:
        pass

    def after_step(self, optimizer: Optimizer, op: Op) -> None:
        pass


class Training:
    def __init__(self, recorder: Recorder, patches: Patches, session: Session, on_step: Callable[[], None]):
        self.recorder = recorder
        self.nans = NanWatch(recorder, session)
        self.watcher = Watcher()
        self.survey: Survey | None = None
        self.node = -1
        """The sequence number of the autograd node that runs now, or that ran last."""
        self.hook: Op | None = None
        """The op that registered the tensor hook that has run since."""
        self.has_begun = False
        self.spares_weights = False
        self.optimizers = Notes()
        """The sites that built each."""
        self._on_step = on_step
        self._values = Notes()
        self._steps = Notes()
        self._has_stepped = False
        recorder.special.update(dict.fromkeys(BACKWARDS, self._backward))
        patches.on_construction("python.optimizer", self._built)
        patches.replace(Optimizer, "profile_hook_step", lambda hook: lambda step: self._stepping(hook(step)))
        patches.replace(Optimizer, "zero_grad", self._zeroing, liftable=True)
        scaler = getattr(torch.amp, "GradScaler", torch.cuda.amp.GradScaler)
        patches.replace(scaler, "_lazy_init_scale_growth_tracker", self._scaling)

    def op_of_node(self, number: int) -> Op | None:
        """The forward op that made an autograd node: the innermost, which was recorded first."""
        return next((op for op in self.recorder.ops if op.nodes[0] <= number < op.nodes[1]), None)

    def _backward(self, func: Call, args: Any, kwargs: Any) -> Any:
        recorder = self.recorder
        if torch._C._are_functorch_transforms_active():
            return func(*args, **kwargs)
        self.has_begun, self.node, self.hook = True, -1, None
        accumulates = func is not torch.autograd.grad
        handles = recorder.guard(self._before_backward, args[0], accumulates) or []
        try:
            result = recorder.run(func, "backward", func, args, kwargs)
        finally:
            for handle in handles:
                handle.remove()
        if accumulates and not self._has_stepped and not self.optimizers.things():
            recorder.guard(self._end_step_without_optimizer, args[0])
        return result

    def _before_backward(self, outputs: object, accumulates: bool) -> list[Any]:
        roots = tensors_in(outputs)
        if accumulates:
            self.nans.check_loss(roots)
            if self.survey is not None:
                self.survey.before_backward(roots)
        if self.recorder.pace.is_routine:
            return []
        nodes = graph_nodes(roots)
        # Only a pre-hook is sure to have run for the node that raises.
        handles = [
            node.register_prehook(functools.partial(self._entering, node._sequence_nr()))
            for node in nodes
            if node.next_functions
        ]
        return handles + self.watcher.hook_nodes(nodes)

    def _entering(self, number: int, gradients: object) -> None:
        self.node, self.hook = number, None
        self.recorder.tick()

    def _end_step_without_optimizer(self, outputs: object) -> None:
        if not self.recorder.pace.is_routine and not self.nans.is_scaled:
            leaves = [node for node in graph_nodes(tensors_in(outputs)) if not node.next_functions]
            self.nans.check_gradients([node.variable for node in leaves if hasattr(type(node), "variable")])
        self._advance(self.recorder.step + 1)

    def _scaling(self, prepare: Call) -> Call:
        def scaling(*args: Any, **kwargs: Any) -> Any:
            self.nans.is_scaled = True
            return prepare(*args, **kwargs)

        return scaling

    def _built(self, optimizer: Optimizer, frame: FrameType) -> None:
        self.optimizers.put(optimizer, self.recorder.places.sites(frame))

    def value_of(self, optimizer: Optimizer) -> TracedValue:
        """The optimizer as a repro would build it, from its first group's settings."""
        value: TracedValue | None = self._values.get(optimizer)
        if value is None:
            signature = inspect.signature(type(optimizer).__init__).parameters
            settings = {
                key: setting
                for group in groups_of(optimizer)[:1]
                for key, setting in group.items()
                if key != "params" and key in signature and not is_default(setting, signature[key].default)
            }
            built = self.recorder.begin("call", type(optimizer), [parameters_of(optimizer)], settings)
            built.sites = self.optimizers.get(optimizer) or ()
            value = self.recorder.object_value(built)
            value.alive, value.name = weakref.ref(optimizer), "optimizer"
            self._values.put(optimizer, value)
        return value

    def _zeroing(self, zero_grad: Call) -> Call:
        recorder = self.recorder

        def zeroing(optimizer: Optimizer, /, *args: Any, **kwargs: Any) -> Any:
            if is_compiling() or not recorder.is_recording():
                return zero_grad(optimizer, *args, **kwargs)
            shown = ((recorder.guard(self.value_of, optimizer), *args), kwargs)
            return recorder.run_whole(zero_grad, "optimizer", "zero_grad", (optimizer, *args), kwargs, shown)

        return zeroing

    def _stepping(self, step: Call) -> Call:
        recorder = self.recorder
        code = getattr(inspect.unwrap(step), "__code__", None)
        is_users = code is not None and recorder.places[code.co_filename] == USER

        def stepping(optimizer: Optimizer, /, *args: Any, **kwargs: Any) -> Any:
            if is_compiling() or not recorder.is_recording():
                return step(optimizer, *args, **kwargs)
            if self.spares_weights:
                return None
            if is_users:
                if self.survey is not None:
                    recorder.guard(self.survey.before_step, optimizer)
                result = step(optimizer, *args, **kwargs)
            else:
                result = self._step_as_one_op(step, optimizer, args, kwargs)
            recorder.guard(self._stepped, optimizer)
            return result

        return StandIn(step, stepping)

    def _step_as_one_op(self, step: Call, optimizer: Optimizer, args: Any, kwargs: Any) -> Any:
        recorder = self.recorder
        if args and callable(args[0]):
            args = (self._traced(args[0], optimizer), *args[1:])
        elif callable(kwargs.get("closure")):
            kwargs = {**kwargs, "closure": self._traced(kwargs["closure"], optimizer)}
        else:
            recorder.guard(self._before_step, optimizer)
        shown: Any = ((recorder.guard(self.value_of, optimizer),), {})
        result = recorder.run_whole(step, "optimizer", "step", (optimizer, *args), kwargs, shown)
        if recorder.inspector is not None:
            recorder.guard(self.watcher.after_step, optimizer, recorder.ops[-1])
        return result

    def _traced(self, closure: Call, optimizer: Optimizer) -> Call:
        def traced(*args: Any, **kwargs: Any) -> Any:
            with self.recorder.switched(True):
                loss = closure(*args, **kwargs)
            self.recorder.guard(self._before_step, optimizer)
            return loss

        return traced

    def _before_step(self, optimizer: Optimizer) -> None:
        if self.survey is not None:
            self.survey.before_step(optimizer)
        # A fused optimizer is handed a GradScaler's overflows, and skips the step itself.
        if not self.recorder.pace.is_routine and attributes(optimizer).get("found_inf") is None:
            self.nans.check_gradients(parameters_of(optimizer))
            self.watcher.before_step(optimizer)

    def _stepped(self, optimizer: Optimizer) -> None:
        self._has_stepped = self.has_begun = True
        steps = (self._steps.get(optimizer) or 0) + 1
        self._steps.put(optimizer, steps)
        self._advance(max(self.recorder.step, steps + 1))

    def _advance(self, step: int) -> None:
        self.recorder.step = step
        self._on_step()
