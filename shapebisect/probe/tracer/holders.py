"""Finds the variables and attributes that hold the program's tensors and layers."""

from __future__ import annotations

from collections import deque
from typing import TYPE_CHECKING, Any, Iterator, NamedTuple

from torch import Tensor, nn

from ..passive import attributes
from ..places import USER, Places
from .modules import named_parts, named_state
from .tensors import ATOMS, items_of

if TYPE_CHECKING:
    from ..frames import Frames

DEEPEST = 3
_REGISTRIES = ("_parameters", "_buffers", "_modules")


class Holder(NamedTuple):
    name: str
    owner: str
    """The class of the object whose attribute it is; nothing for a variable."""
    content: object


def _items(thing: Any) -> list[Any]:
    for base in (deque, set):
        if issubclass(type(thing), base):
            return list(base.__iter__(thing))
    return items_of(thing) or []


def held_in(thing: object, depth: int = 0) -> Iterator[Any]:
    """The tensors and modules that a thing is, or holds in plain containers."""
    if issubclass(type(thing), (Tensor, nn.Module)):
        yield thing
    elif depth < DEEPEST:
        for item in _items(thing):
            if type(item) not in ATOMS:
                yield from held_in(item, depth + 1)


def _attributes_of(thing: object) -> list[Holder]:
    own = attributes(thing).items()
    return [Holder(name, type(thing).__name__, it) for name, it in own if name not in _REGISTRIES]


def holders_in(frames: Frames, models: list[nn.Module], places: Places) -> list[Holder]:
    """The variables of the user's frames, their objects' attributes, and the attributes of each module."""
    users = [frame for frame, _ in frames if places[frame.f_code.co_filename] == USER]
    scopes = {id(names): names for frame in users for names in (frame.f_locals, frame.f_globals)}
    variables = [
        Holder(name, "", thing)
        for names in scopes.values()
        for name, thing in list(names.items())
        if not name.startswith("_")
    ]
    objects = [it.content for it in variables if not issubclass(type(it.content), (type, Tensor))]
    objects = [it for it in objects if type(it).__module__ != "builtins"]
    objects += [part for model in models for _, part in named_parts(model)]
    distinct = {id(it): it for it in objects}.values()
    return variables + [holder for it in distinct for holder in _attributes_of(it)]


def unregistered(models: list[nn.Module]) -> dict[int, dict[str, Any]]:
    """By its id, each tensor and layer that `.to()` does not reach, and how it is held."""
    parts = [part for model in models for _, part in named_parts(model)]
    reached = {id(it) for it in parts} | {id(it) for model in models for _, it in named_state(model)}
    found = {}
    for holder in (holder for part in parts for holder in _attributes_of(part)):
        for thing in held_in(holder.content):
            container = "" if thing is holder.content else type(holder.content).__name__
            inside = [*named_parts(thing), *named_state(thing)] if isinstance(thing, nn.Module) else []
            for it in (thing, *(it for _, it in inside)):
                if id(it) not in reached:
                    found[id(it)] = {
                        "owner": holder.owner,
                        "attribute": holder.name,
                        "container": container,
                        "in_a_layer": bool(inside),
                    }
    return found
