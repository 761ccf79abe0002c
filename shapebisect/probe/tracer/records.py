"""What the recorder keeps of a tensor and of an op. Class defaults cost nothing per record."""

from __future__ import annotations

import weakref
from typing import TYPE_CHECKING, Any, Callable, Mapping, Sequence

if TYPE_CHECKING:
    Call = Callable[..., Any]
    Arguments = tuple[Sequence[Any], Mapping[str, Any]]


class OwnRef(weakref.ref):  # type: ignore[type-arg]
    """A weak reference that can be told from the program's. Any to a tensor must be one."""

    __slots__ = ()


class TracedValue:
    """One state of one tensor; or, without a shape, an object such as a layer or an optimizer."""

    shape: Any = None
    stride: Any = None
    dtype: Any = None
    device: Any = None
    requires_grad = False
    leaf = True
    alive: Any = None
    """A weak reference to the tensor or object."""
    op = 0
    """The id of the op that made it. Not the op itself, or the window would hold all history."""
    sites: Any = ()
    kept: Any = None
    """A copy of its content."""
    trail: Any = None
    """If it is not finite, and that was watched: where this comes from."""
    owner: Any = None
    """For a parameter: its layer's value, and its name there."""
    built: Any = None
    """For an object: the op that would make it again."""
    parts: Any = ()
    """For an object: the values that using it reads."""
    whole: Any = None
    """For the data of a packed sequence: that sequence's value."""
    batch: Any = None
    dual = False
    name = ""

    def __init__(self, number: int) -> None:
        self.id = self.storage = number


class Op:
    role = ""
    """`backward`, `step`, `build`, `source` (data entering torch), `check`, or nothing."""
    result: Any = None
    writes: Any = ()
    regions: Any = ()
    scope = 0
    step = 0
    nodes = (0, 0)
    """The sequence numbers of the autograd nodes that it made."""
    training = True
    gradient: Any = None
    """The value of the gradient that reached its output, where that was watched."""
    output = 0
    """Which of its outputs that gradient was for."""

    def __init__(self, number: int, form: str, target: Any, args: Any, kwargs: Any, sites: Any) -> None:
        self.id = number
        self.form = form
        """`torch` for a function that the mode saw, whose spelling is worked out at the end."""
        self.target = target
        self.args = args
        self.kwargs = kwargs
        self.sites = sites


class Body:
    """A function that was passed to a wrapper such as `checkpoint`; its ops carry `scope`."""

    def __init__(self, scope: int) -> None:
        self.scope = scope
        self.params: Any = ()
        self.result: Any = None


class Construct:
    """A call that stands inside an argument."""

    def __init__(self, callee: Any, *args: Any, **kwargs: Any) -> None:
        self.callee, self.args, self.kwargs = callee, args, kwargs


class Named(str):
    """The dotted name of something importable."""


class Statement:
    def __init__(self, text: str, module: str) -> None:
        self.text, self.module = text, module


class Opaque(str):
    """The type of something that no repro can spell."""


def values_in(frozen: Any) -> list[TracedValue]:
    if isinstance(frozen, TracedValue):
        return [frozen]
    if isinstance(frozen, dict):
        frozen = list(frozen.values())
    elif isinstance(frozen, slice):
        frozen = (frozen.start, frozen.stop, frozen.step)
    elif isinstance(frozen, Construct):
        frozen = (frozen.args, frozen.kwargs)
    elif isinstance(frozen, Body):
        frozen = (frozen.params, frozen.result)
    if isinstance(frozen, (list, tuple)):
        return [value for item in frozen for value in values_in(item)]
    return []


def inputs_of(op: Op) -> list[TracedValue]:
    return values_in((op.target, op.args, op.kwargs))


class Notes:
    """What is known of objects, by identity. An attribute on them would end up in the user's pickles."""

    def __init__(self) -> None:
        self._notes: dict[int, tuple[Any, Any]] = {}

    def get(self, thing: object) -> Any:
        entry = self._notes.get(id(thing))
        return entry[1] if entry else None

    def put(self, thing: object, note: Any) -> None:
        key, notes = id(thing), self._notes
        notes[key] = (OwnRef(thing, lambda _: notes.pop(key, None)), note)

    def things(self) -> list[Any]:
        return [thing for thing in (ref() for ref, _ in list(self._notes.values())) if thing is not None]
