"""Records a compiled call as one op. Its own ops are seen after a failure, by running it once in eager."""

from __future__ import annotations

import functools
import weakref
from types import FunctionType, MethodType
from typing import TYPE_CHECKING, Any, Callable

import torch
from torch import Tensor, nn

from ..imports import around_import, when_imported
from ..stand_in import StandIn
from .bodies import new_body, trace_body
from .layers import Layers
from .patches import Patches
from .recorder import Recorder, is_compiling, is_tensor
from .records import Body, Construct, Named, Op, TracedValue
from .regions import current_regions, reentered
from .tensors import ATOMS, tensors_in

if TYPE_CHECKING:
    from .records import Call

MOST_REMEMBERED = 4
FLEX = "torch.nn.attention.flex_attention"


class _Gone(Exception):
    """The program has let go of something that a call would need."""


def _weakly(thing: Any) -> Callable[[], Any]:
    """What gives the thing back, for as long as the program holds it."""
    kind = type(thing)
    if kind is MethodType:
        return weakref.WeakMethod(thing)
    if kind is FunctionType and not thing.__closure__:
        return lambda: thing
    return weakref.ref(thing) if kind.__weakrefoffset__ else lambda: None


def _like(value: TracedValue) -> Tensor:
    """The tensor; or if it is gone, one that takes the same path."""
    tensor = value.alive()
    if tensor is not None:
        return tensor
    if value.shape is None:
        raise _Gone
    if value.kept is not None:
        return value.kept.to(value.device, copy=True)
    tensor = torch.ones(
        value.shape, dtype=value.dtype, device=value.device, requires_grad=value.requires_grad
    )
    return tensor if value.leaf else tensor.clone()


def _revived(held: Any) -> Any:
    if type(held) in ATOMS:
        return held
    if type(held) in (list, tuple):
        return type(held)(map(_revived, held))
    if type(held) is dict:
        return {key: _revived(item) for key, item in held.items()}
    thing = _like(held) if type(held) is TracedValue else held()
    if thing is None:
        raise _Gone
    return thing


class _Use:
    """One use of `torch.compile`. It holds neither the model nor its inputs alive."""

    def __init__(self, eager: Call, value: TracedValue | None, body: Body) -> None:
        self.eager, self.value, self.body = _weakly(eager), value, body
        self.arguments: Any = ((), {})
        self.regions: tuple[Construct, ...] = ()


class CompiledCalls:
    def __init__(self, recorder: Recorder, patches: Patches, layers: Layers) -> None:
        self.recorder, self.patches, self.layers = recorder, patches, layers
        self.called: list[_Use] = []
        self._in_eager = False
        around_import("torch._dynamo", patches.lifted)
        patches.replace(torch, "compile", self._compiling)
        when_imported(FLEX, lambda it: patches.replace(it, "flex_attention", self._attending, liftable=True))

    def _compiling(self, compile_: Call) -> Call:
        recorder = self.recorder

        def compiling(model: Any = None, **options: Any) -> Any:
            if model is None:
                return functools.partial(compiling, **options)
            if type(model) is StandIn:
                model = model.original
            if is_compiling() or not recorder.is_recording():
                return compile_(model, **options)
            with self.patches.lifted():
                compiled = compile_(model, **options)
            use = recorder.guard(self._new_use, model, options)
            if use is None or compiled is model:
                return compiled
            if issubclass(type(compiled), nn.Module):
                self.layers.special.put(compiled, functools.partial(self._call, use))
                return compiled

            @functools.wraps(compiled)
            def calling(*args: Any, **kwargs: Any) -> Any:
                if is_compiling() or not recorder.is_recording():
                    return compiled(*args, **kwargs)
                return self._call(use, compiled, args, kwargs)

            return calling

        return compiling

    def _attending(self, attend: Call) -> Call:
        """Flex attention compiles its `score_mod`, also in eager mode."""
        recorder, name = self.recorder, Named(f"{FLEX}.flex_attention")

        def attending(*args: Any, **kwargs: Any) -> Any:
            if is_compiling() or not recorder.is_recording():
                return attend(*args, **kwargs)
            score_mod = args[3] if len(args) > 3 else kwargs.get("score_mod")
            body = recorder.guard(self._score_body, score_mod) if score_mod is not None else None
            settings = {**dict(zip(("score_mod", "block_mask", "scale"), args[3:])), **kwargs}
            shown = (args[:3], {**settings, "score_mod": body} if body else settings)
            with self.patches.lifted():
                result = recorder.run(attend, "call", name, args, kwargs, shown)
            recorder.guard(_tie_to_graph, score_mod, result)
            return result

        return attending

    def _score_body(self, score_mod: Call) -> Body:
        """It is given a score and four indices, each a scalar."""
        use = _Use(score_mod, None, new_body(self.recorder))
        scalars = [functools.partial(torch.zeros, (), dtype=it) for it in (torch.float32, *[torch.int64] * 4)]
        use.arguments = (scalars, {})
        if self._in_eager:
            trace_body(self.recorder, use.body, score_mod, _revived(scalars), {}, True)
        else:
            self.called = [*self.called, use][-MOST_REMEMBERED:]
        return use.body

    def _new_use(self, model: Call, options: dict[str, Any]) -> _Use:
        body = new_body(self.recorder)
        value = self.recorder.object_value(
            self.recorder.begin("call", Named("torch.compile"), (body,), options)
        )
        value.name = "compiled"
        return _Use(model, value, body)

    def _call(self, use: _Use, compiled: Call, args: Any, kwargs: Any) -> Any:
        recorder, eager = self.recorder, use.eager()
        if self._in_eager and eager is not None:
            return eager(*args, **kwargs)
        recorder.guard(self._remember, use, args, kwargs)
        call = functools.partial(compiled)
        call.eager = eager  # type: ignore[attr-defined]
        with self.patches.lifted():
            result = recorder.run(call, "wrapped", use.value, args, kwargs, (tensors_in((args, kwargs)), {}))
        recorder.guard(_tie_to_graph, eager, result)
        return result

    def _remember(self, use: _Use, args: Any, kwargs: Any) -> None:
        use.arguments, use.regions = self._held((args, kwargs)), current_regions()
        self.called = [*(other for other in self.called if other is not use), use][-MOST_REMEMBERED:]

    def _held(self, thing: Any) -> Any:
        if type(thing) in ATOMS:
            return thing
        if type(thing) in (list, tuple):
            return type(thing)(map(self._held, thing))
        if type(thing) is dict:
            return {key: self._held(item) for key, item in thing.items()}
        if issubclass(type(thing), tuple):  # no weak reference to one can be made
            return tuple(map(self._held, tuple.__iter__(thing)))
        return self.recorder.tensors.value_of(thing) if is_tensor(thing) else _weakly(thing)

    def look_inside(self) -> tuple[Op, Exception] | None:
        """Record the eager ops of what was compiled. Returns the op at which the last call fails in eager."""
        recorder, failed = self.recorder, None
        self._in_eager = True
        try:
            for use in self.called:
                failed = None
                try:
                    with reentered(use.regions), torch.random.fork_rng(devices=[]):
                        eager, (args, kwargs) = _revived((use.eager, use.arguments))
                        trace_body(recorder, use.body, eager, args, kwargs, True)
                except Exception as error:
                    last = recorder.ops[-1]
                    if last.scope == use.body.scope and last.result is None:
                        failed = (last, error)
        finally:
            self._in_eager = False
        return failed


def _tie_to_graph(eager: Call | None, result: object) -> None:
    """A backward may fail after the model's last reference has gone. The graph holds its weights anyway."""
    for tensor in tensors_in(result):
        if tensor._base is None and tensor.grad_fn is not None:
            tensor.grad_fn.metadata["eager"] = eager
            return
