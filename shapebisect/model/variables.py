"""What Python held around the ops: variables, objects, and the calls of the user's modules."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TypeAlias

from shapebisect.model.argument import Arg, Call
from shapebisect.model.failure import Place
from shapebisect.model.value import Shape


@dataclass(frozen=True)
class ObjectRef:
    index: int
    """Into `Variables.objects`."""


@dataclass(frozen=True)
class Sized:
    """A long list, a table or an array, of which only the shape was kept."""

    kind: str
    shape: Shape


Held: TypeAlias = "Arg | ObjectRef | Sized | tuple[Held, ...] | list[Held] | dict[str | int, Held]"
Names: TypeAlias = Mapping[str, Held]


@dataclass(frozen=True)
class Object:
    """A module, or an object of settings, as it stood when the program failed."""

    kind: str
    is_users: bool = False
    attributes: Names = field(default_factory=dict)
    stack: tuple[Place, ...] = ()
    """For a module: the user's frames that built it, innermost first."""
    frames: tuple[Names, ...] = ()
    """The variables of those frames at that moment, as far out as the outermost constructor."""
    recipe: Call | None = None
    """For a layer of an installed class: the call that built it."""
    layer: int | None = None
    """Its value in the graph, if it ran as one op."""


@dataclass(frozen=True)
class ModuleCall:
    """A call of a module whose ops were recorded one by one. Its times are on the scale of the ops' ids."""

    start: int
    end: int
    """0 if it never returned."""
    module: Held
    stack: tuple[Place, ...]
    args: Held
    kwargs: Names
    result: Held


@dataclass(frozen=True)
class SizeRead:
    """A look at a tensor's sizes, such as `x.shape` or `len(x)`."""

    time: int
    stack: tuple[Place, ...]
    value: int


@dataclass(frozen=True)
class Variables:
    stack: tuple[Place, ...] = ()
    """The user's frames at the failure, innermost first."""
    frames: tuple[Names, ...] = ()
    globals: Mapping[str, Names] = field(default_factory=dict)
    """By the key of each source."""
    objects: tuple[Object, ...] = ()
    calls: tuple[ModuleCall, ...] = ()
    size_reads: tuple[SizeRead, ...] = ()
