"""Records calls that wrap the user's code: checkpoints, transforms, scripts, hooks and Functions."""

from __future__ import annotations

import functools
import sys
from collections import deque
from types import FunctionType, MethodType
from typing import TYPE_CHECKING, Any

import torch
import torch.utils.checkpoint

from ..imports import when_imported
from ..passive import attributes
from ..stand_in import StandIn
from .bodies import inside, new_body, trace_body
from .layers import Layers
from .patches import Patches
from .recorder import Recorder, is_compiling
from .records import Body, Construct, Named, Op, Opaque, TracedValue
from .tensors import tensors_in
from .training import Training

if TYPE_CHECKING:
    from .records import Call

MOST_HOOKS = 1024
RECOMPUTING = -1
"""The scope of the ops that a checkpoint runs again in backward."""
RETURN_A_FUNCTION = ("vmap", "grad", "grad_and_value", "jacrev", "jacfwd", "hessian")
CALL_AT_ONCE = {
    "torch.func": ("jvp",),
    "torch.autograd": ("gradcheck", "gradgradcheck"),
    "torch.autograd.functional": ("jacobian", "hessian", "jvp", "vjp", "hvp", "vhp"),
}


class Wrappers:
    def __init__(self, recorder: Recorder, patches: Patches, layers: Layers, training: Training) -> None:
        self.recorder, self.patches, self.layers, self.training = recorder, patches, layers, training
        self.hooks: deque[Op] = deque(maxlen=MOST_HOOKS)
        """Kept apart from the window: a hook on a weight is registered once, and runs at every step."""
        self.recomputing: Body | None = None
        self._scripted: dict[int, tuple[object, Construct]] = {}
        recorder.special[torch.Tensor.register_hook] = self._hooking
        patches.replace(torch.autograd.Function, "apply", self._applying, liftable=True)
        patches.replace(torch.utils.checkpoint, "checkpoint", self._checkpointing, liftable=True)
        patches.replace(torch.jit, "script", self._scripting)
        patches.replace(torch.jit.ScriptFunction, "__call__", self._calling_script)
        patches.replace(torch.func, "functional_call", self._with_layers_open, liftable=True)
        # A traced graph knows a Function by its `apply`, which must be the same one afterwards.
        patches.unrecorded(torch.jit, "trace", lift=False)
        patches.unrecorded(torch.jit, "trace_module", lift=False)
        when_imported("torch.export", lambda export: patches.unrecorded(export, "export", lift=True))
        when_imported(
            "triton.runtime.jit",
            lambda jit: patches.replace(jit.JITFunction, "run", self._launching, liftable=True),
        )
        for name in RETURN_A_FUNCTION:
            spelled = "torch.vmap" if name == "vmap" else f"torch.func.{name}"
            patches.replace(torch.func, name, functools.partial(self._transforming, spelled), liftable=True)
        for module, names in CALL_AT_ONCE.items():
            for name in names:
                passing = functools.partial(self._passing, f"{module}.{name}")
                patches.replace(sys.modules[module], name, passing, liftable=True)

    def _traced_once(self, body: Body, function: Call) -> Call:
        calls = iter([True])

        def traced(*args: Any, **kwargs: Any) -> Any:
            if not next(calls, False):
                return function(*args, **kwargs)
            return self._with_layers_open(trace_body)(self.recorder, body, function, args, kwargs, False)

        return functools.wraps(function, assigned=(), updated=())(traced)

    def _with_layers_open(self, function: Call) -> Call:
        """Under a transform, a layer's weights may be swapped for the function's own arguments."""

        def opening(*args: Any, **kwargs: Any) -> Any:
            if is_compiling():
                return function(*args, **kwargs)
            self.layers.opened += 1
            try:
                return function(*args, **kwargs)
            finally:
                self.layers.opened -= 1

        return opening

    def _hooking(self, register: Call, args: Any, kwargs: Any) -> Any:
        recorder = self.recorder
        tensor, hook = args[0], kwargs.get("hook", args[-1])
        body = new_body(recorder)
        op = recorder.guard(recorder.begin, "method", "register_hook", (tensor, body), {})
        if op is None or type(hook) not in (FunctionType, MethodType):
            return register(*args, **kwargs)

        @functools.wraps(hook)
        def traced(*args: Any) -> Any:
            if is_compiling():
                return hook(*args)
            self.training.hook = op
            if args[0] is None or recorder.pace.is_routine:
                return hook(*args)
            body.scope, body.result = new_body(recorder).scope, None
            return trace_body(recorder, body, hook, args, {}, True)

        handle = recorder.run(register, "torch", register, (tensor, traced), {}, (args, kwargs))
        self.hooks.append(op)
        return handle

    def _applying(self, apply: Call) -> Call:
        def applying(kind: type, /, *args: Any, **kwargs: Any) -> Any:
            if is_compiling() or not self.recorder.is_recording():
                return apply(kind, *args, **kwargs)
            return self.recorder.run_whole(functools.partial(apply, kind), "function", kind, args, kwargs)

        return applying

    def _launching(self, run: Call) -> Call:
        """A Triton kernel is an op, though one that no repro can spell."""

        def launching(kernel: Any, /, *args: Any, **kwargs: Any) -> Any:
            if is_compiling() or not self.recorder.is_recording():
                return run(kernel, *args, **kwargs)
            function, shown = attributes(kernel).get("fn"), (args, {"grid": Opaque("grid")})
            return self.recorder.run_whole(run, "kernel", function, (kernel, *args), kwargs, shown)

        return launching

    def _transforming(self, name: str, transform: Call) -> Call:
        recorder = self.recorder

        def build(body: Body, options: Any, settings: Any) -> TracedValue:
            built = recorder.begin("call", Named(name), (body, *options), settings)
            value = recorder.object_value(built)
            built.scope = recorder.scope
            return value

        def transforming(*given: Any, **settings: Any) -> Any:
            plain = transform(*given, **settings)
            if is_compiling() or not given or not recorder.is_recording():
                return plain

            def transformed(*args: Any, **kwargs: Any) -> Any:
                if is_compiling() or not recorder.is_recording():
                    return plain(*args, **kwargs)
                body = new_body(recorder)
                value = recorder.guard(build, body, given[1:], settings)
                with recorder.switched(False):
                    call = transform(self._traced_once(body, given[0]), *given[1:], **settings)
                    return recorder.run(call, "call", value, args, kwargs, (args, {}))

            return StandIn(plain, transformed)

        return transforming

    def _passing(self, name: str, function: Call) -> Call:
        def passing(*args: Any, **kwargs: Any) -> Any:
            if is_compiling() or not args or not self.recorder.is_recording():
                return function(*args, **kwargs)
            body = new_body(self.recorder)
            given, shown = (self._traced_once(body, args[0]), *args[1:]), ((body, *args[1:]), kwargs)
            return self.recorder.run_whole(function, "call", Named(name), given, kwargs, shown)

        return passing

    def _checkpointing(self, checkpoint: Call) -> Call:
        recorder, name = self.recorder, Named("torch.utils.checkpoint.checkpoint")

        def checkpointing(*given: Any, **options: Any) -> Any:
            if is_compiling() or not given or not recorder.is_recording():
                return checkpoint(*given, **options)
            function, body, calls = given[0], new_body(recorder), iter([True])

            def traced(*args: Any, **kwargs: Any) -> Any:
                if next(calls, False):
                    return trace_body(recorder, body, function, args, kwargs, True)
                self.recomputing = body
                with inside(recorder, RECOMPUTING):
                    return function(*args, **kwargs)

            settings = {
                key: options[key] for key in ("use_reentrant", "preserve_rng_state") if key in options
            }
            shown: Any = ((body, *tensors_in((given[1:], options))), settings)
            return recorder.run_whole(checkpoint, "wrapped", name, (traced, *given[1:]), options, shown)

        return checkpointing

    def _scripting(self, script: Call) -> Call:
        def scripting(*args: Any, **kwargs: Any) -> Any:
            source = args[0] if args else kwargs.get("obj")
            if issubclass(type(source), type) and len(args) < 3:  # its names are sought in the caller's frame
                kwargs["_frames_up"] = kwargs.get("_frames_up", 0) + 1
            with self.patches.lifted():
                scripted = script(*args, **kwargs)
            if type(scripted) is torch.jit.ScriptFunction and scripted is not source:
                self._scripted[id(scripted)] = (scripted, Construct(Named("torch.jit.script"), source))
            return scripted

        return scripting

    def _calling_script(self, call: Call) -> Call:
        def calling(function: object, /, *args: Any, **kwargs: Any) -> Any:
            if is_compiling() or id(function) not in self._scripted or not self.recorder.is_recording():
                return call(function, *args, **kwargs)
            target = self._scripted[id(function)][1]
            return self.recorder.run_whole(functools.partial(call, function), "call", target, args, kwargs)

        return calling
