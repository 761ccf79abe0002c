"""Records calls that wrap the user's code: compiling, checkpoints, transforms, scripts and Functions."""

from __future__ import annotations

import contextlib
import functools
import inspect
import sys
from collections import deque
from typing import Any, Iterator

import torch
import torch.utils.checkpoint

from ..imports import around_import, when_imported
from .layers import Layers
from .patches import Patches
from .recorder import Recorder, is_compiling
from .records import Body, Construct, Named, Op, Value
from .regions import current_regions, reentered
from .tensors import tensors_in
from .training import Training

MOST_HOOKS = 1024
RECOMPUTING = -1
"""The scope of the ops that a checkpoint runs again in backward."""
RETURN_A_FUNCTION = ("vmap", "grad", "grad_and_value", "jacrev", "jacfwd", "hessian")
CALL_AT_ONCE = {
    "torch.func": ("jvp",),
    "torch.autograd": ("gradcheck", "gradgradcheck"),
    "torch.autograd.functional": ("jacobian", "hessian", "jvp", "vjp", "hvp", "vhp"),
}


def _flat(thing: Any) -> Any:
    tensors = tensors_in(thing)
    return tensors[0] if len(tensors) == 1 else tuple(tensors)


class Compiled:
    """One use of `torch.compile`. Its ops are seen only after a failure, by running it once in eager."""

    def __init__(self, eager: Any, value: Value, body: Body) -> None:
        self.eager, self.value, self.body = eager, value, body
        self.last_call: Any = None


class Wrappers:
    def __init__(self, recorder: Recorder, patches: Patches, layers: Layers, training: Training) -> None:
        self.recorder, self.patches, self.layers = recorder, patches, layers
        self.training = training
        self.hooks: deque[Op] = deque(maxlen=MOST_HOOKS)
        """Kept apart from the window: a hook on a weight is registered once, and runs at every step."""
        self.called: list[Compiled] = []
        self.recomputing: Body | None = None
        self._in_eager = False
        self._scripted: dict[int, tuple[Any, Any]] = {}
        recorder.special[torch.Tensor.register_hook] = self._hooking
        around_import("torch._dynamo", patches.lifted)
        patches.replace(torch, "compile", self._compiling)
        patches.replace(torch.autograd.Function, "apply", self._applying, liftable=True)
        patches.replace(torch.utils.checkpoint, "checkpoint", self._checkpointing, liftable=True)
        patches.replace(torch.jit, "script", self._scripting)
        patches.replace(torch.jit.ScriptFunction, "__call__", self._calling_script)
        patches.replace(torch.func, "functional_call", self._with_layers_open, liftable=True)
        when_imported("torch.export", lambda export: patches.unrecorded(export, "export"))
        for owner, name in [(torch, "vmap"), *((torch.func, name) for name in RETURN_A_FUNCTION)]:
            patches.replace(
                owner, name, functools.partial(self._transforming, f"{owner.__name__}.{name}"), True
            )
        for module, names in CALL_AT_ONCE.items():
            for name in names:
                patches.replace(
                    sys.modules[module], name, functools.partial(self._passing, f"{module}.{name}"), True
                )

    def _new_body(self) -> Body:
        return Body(next(self.recorder.tensors.numbers))

    @contextlib.contextmanager
    def _inside(self, scope: int) -> Iterator[None]:
        outer, self.recorder.scope = self.recorder.scope, scope
        try:
            with self.recorder.switched(True):
                yield
        finally:
            self.recorder.scope = outer

    def _trace(self, body: Body, function: Any, args: Any, kwargs: Any, flat: bool) -> Any:
        """Call the function, and record its ops. Wrappers that do not care for structure get flat tensors."""
        tensors = self.recorder.tensors
        given = tensors_in((args, kwargs))
        outside = [tensors.value_of(tensor) for tensor in given]
        for tensor, outer in zip(given, outside):
            inner = tensors.fresh(tensor)
            inner.storage, inner.sites = outer.storage, outer.sites
        body.params = tensors.freeze(tuple(given) if flat else tuple(args))
        try:
            with self._inside(body.scope):
                result = function(*args, **kwargs)
            body.result = tensors.freeze(_flat(result) if flat and result is not None else result)
        finally:
            tensors.known.update((id(tensor), outer) for tensor, outer in zip(given, outside))
        return result

    def _traced_once(self, body: Body, function: Any) -> Any:
        calls = iter([True])

        @functools.wraps(function, assigned=(), updated=())
        def traced(*args: Any, **kwargs: Any) -> Any:
            if not next(calls, False):
                return function(*args, **kwargs)
            return self._with_layers_open(self._trace)(body, function, args, kwargs, False)

        return traced

    def _with_layers_open(self, function: Any) -> Any:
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

    def _hooking(self, register: Any, args: Any, kwargs: Any) -> Any:
        tensor, hook = args[0], kwargs.get("hook", args[-1])
        if not inspect.isroutine(hook):
            return register(tensor, hook)
        body = self._new_body()
        op = self.recorder.begin("method", "register_hook", (tensor, body), {}, sys._getframe(1))

        @functools.wraps(hook)
        def traced(gradient: Any) -> Any:
            self.training.hook = op
            if gradient is None or self.recorder.dozing or is_compiling():
                return hook(gradient)
            body.scope, body.result = self._new_body().scope, None
            return self._trace(body, hook, (gradient,), {}, True)

        handle = self.recorder.run(register, "torch", register, (tensor, traced), {}, (args, kwargs))
        self.hooks.append(op)
        return handle

    def _applying(self, apply: Any) -> Any:
        def applying(kind: Any, *args: Any, **kwargs: Any) -> Any:
            if is_compiling() or not self.recorder.is_on():
                return apply(kind, *args, **kwargs)
            with self.recorder.switched(False):
                return self.recorder.run(functools.partial(apply, kind), "function", kind, args, kwargs)

        return applying

    def _transforming(self, name: str, transform: Any) -> Any:
        def transforming(func: Any, *options: Any, **settings: Any) -> Any:
            plain = transform(func, *options, **settings)
            if is_compiling():
                return plain

            @functools.wraps(plain)
            def transformed(*args: Any, **kwargs: Any) -> Any:
                if is_compiling() or not self.recorder.is_on():
                    return plain(*args, **kwargs)
                with self.recorder.switched(False):
                    body = self._new_body()
                    call = transform(self._traced_once(body, func), *options, **settings)
                    built = self.recorder.begin(
                        "call", Named(name), (body, *options), settings, sys._getframe(1)
                    )
                    value = self.recorder.object_value(built)
                    built.scope = self.recorder.scope
                    return self.recorder.run(call, "call", value, args, kwargs, (args, {}))

            return transformed

        return transforming

    def _passing(self, name: str, function: Any) -> Any:
        def passing(func: Any, *args: Any, **kwargs: Any) -> Any:
            if is_compiling() or not self.recorder.is_on():
                return function(func, *args, **kwargs)
            with self.recorder.switched(False):
                body = self._new_body()
                given = (self._traced_once(body, func), *args)
                return self.recorder.run(
                    function, "call", Named(name), given, kwargs, ((body, *args), kwargs)
                )

        return passing

    def _checkpointing(self, checkpoint: Any) -> Any:
        name = Named("torch.utils.checkpoint.checkpoint")

        def checkpointing(function: Any, *args: Any, **kwargs: Any) -> Any:
            if is_compiling() or not self.recorder.is_on():
                return checkpoint(function, *args, **kwargs)
            body, calls = self._new_body(), iter([True])

            def traced(*args: Any, **kwargs: Any) -> Any:
                if next(calls, False):
                    return self._trace(body, function, args, kwargs, True)
                self.recomputing = body
                with self._inside(RECOMPUTING):
                    return function(*args, **kwargs)

            settings = {key: kwargs[key] for key in ("use_reentrant", "preserve_rng_state") if key in kwargs}
            shown = ((body, *tensors_in((args, kwargs))), settings)
            with self.recorder.switched(False):
                return self.recorder.run(checkpoint, "wrapped", name, (traced, *args), kwargs, shown)

        return checkpointing

    def _compiling(self, compile_: Any) -> Any:
        def compiling(model: Any = None, **options: Any) -> Any:
            if model is None:
                return functools.partial(compiling, **options)
            if is_compiling() or not self.recorder.is_on():
                return compile_(model, **options)
            with self.patches.lifted():
                compiled = compile_(model, **options)
                body = self._new_body()
                built = self.recorder.begin(
                    "call", Named("torch.compile"), (body,), options, sys._getframe(1)
                )
            use = Compiled(model, self.recorder.object_value(built), body)
            use.value.name = "compiled"
            if compiled is model:
                return compiled
            if isinstance(compiled, torch.nn.Module):
                self.layers.special.put(compiled, functools.partial(self._call_compiled, use))
                return compiled

            @functools.wraps(compiled)
            def calling(*args: Any, **kwargs: Any) -> Any:
                if is_compiling() or not self.recorder.is_on():
                    return compiled(*args, **kwargs)
                return self._call_compiled(use, compiled, args, kwargs)

            return calling

        return compiling

    def _call_compiled(self, use: Compiled, compiled: Any, args: Any, kwargs: Any) -> Any:
        if self._in_eager:
            return use.eager(*args, **kwargs)
        use.last_call = (args, kwargs, current_regions())
        self.called = [*(other for other in self.called[-3:] if other is not use), use]
        call = functools.partial(compiled)
        call.eager = use.eager  # type: ignore[attr-defined]
        with self.patches.lifted():
            return self.recorder.run(
                call, "wrapped", use.value, args, kwargs, (tensors_in((args, kwargs)), {})
            )

    def look_inside_compiled(self) -> tuple[Op, Exception] | None:
        """Record the eager ops of what was compiled. Returns the op that fails in eager too, if one does."""
        self._in_eager, dozing = True, self.recorder.dozing
        self.recorder.dozing = False
        failed = None
        for use in self.called:
            args, kwargs, regions = use.last_call
            try:
                with reentered(regions), torch.random.fork_rng(devices=[]):
                    self._trace(use.body, use.eager, args, kwargs, True)
            except Exception as error:
                last = self.recorder.ops[-1]
                failed = (last, error) if last.scope == use.body.scope and last.result is None else failed
        self._in_eager, self.recorder.dozing = False, dozing
        return failed

    def _scripting(self, script: Any) -> Any:
        def scripting(obj: Any, *args: Any, **kwargs: Any) -> Any:
            if isinstance(obj, type) and len(args) < 2:  # a class's names are looked up in the caller's frame
                kwargs["_frames_up"] = kwargs.get("_frames_up", 0) + 1
            with self.patches.lifted():
                scripted = script(obj, *args, **kwargs)
            if isinstance(scripted, torch.jit.ScriptFunction) and scripted is not obj:
                self._scripted[id(scripted)] = (scripted, Construct(Named("torch.jit.script"), obj))
            return scripted

        return scripting

    def _calling_script(self, call: Any) -> Any:
        def __call__(function: Any, *args: Any, **kwargs: Any) -> Any:
            if id(function) not in self._scripted or not self.recorder.is_on():
                return call(function, *args, **kwargs)
            with self.recorder.switched(False):
                target = self._scripted[id(function)][1]
                return self.recorder.run(functools.partial(call, function), "call", target, args, kwargs)

        return __call__
