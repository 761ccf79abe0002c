"""Records the ops of a function that a wrapper such as `checkpoint` or `vmap` calls back."""

from __future__ import annotations

import contextlib
from typing import TYPE_CHECKING, Any, Iterator

from .recorder import Recorder
from .records import Body, TracedValue
from .tensors import tensors_in

if TYPE_CHECKING:
    from .records import Call


def new_body(recorder: Recorder) -> Body:
    return Body(next(recorder.tensors.numbers))


@contextlib.contextmanager
def inside(recorder: Recorder, scope: int) -> Iterator[None]:
    outer, recorder.scope = recorder.scope, scope
    try:
        with recorder.switched(True):
            yield
    finally:
        recorder.scope = outer


def trace_body(recorder: Recorder, body: Body, function: Call, args: Any, kwargs: Any, flat: bool) -> Any:
    """Call the function, and record its ops. Wrappers that do not care for structure get flat tensors."""
    outside = recorder.guard(_enter, recorder, body, args, kwargs, flat)
    try:
        with inside(recorder, body.scope):
            result = function(*args, **kwargs)
        recorder.guard(_leave, recorder, body, result, flat)
    finally:
        recorder.tensors.known.update(outside or {})
    return result


def _enter(recorder: Recorder, body: Body, args: Any, kwargs: Any, flat: bool) -> dict[int, TracedValue]:
    """Give the arguments new values for the body's own use. Returns those that they have outside it."""
    tensors, given = recorder.tensors, tensors_in((args, kwargs))
    outside = {id(tensor): tensors.value_of(tensor) for tensor in given}
    for tensor in given:
        inner, outer = tensors.fresh(tensor), outside[id(tensor)]
        inner.storage, inner.sites = outer.storage, outer.sites
    body.params = tensors.freeze(tuple(given) if flat else tuple(args))
    return outside


def _leave(recorder: Recorder, body: Body, result: object, flat: bool) -> None:
    if flat and result is not None:
        tensors = tensors_in(result)
        result = tensors[0] if len(tensors) == 1 else tuple(tensors)
    body.result = recorder.tensors.freeze(result)
