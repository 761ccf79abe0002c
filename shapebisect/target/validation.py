"""Checks JSON that came from a file against the model's own types. A misfit raises `ValueError`."""

import dataclasses
import functools
import typing
from collections.abc import Hashable
from typing import Any, TypeVar

import msgspec

T = TypeVar("T")
Json = dict[str, Any]


def checked(raw: Any, kind: Any) -> Any:
    """`raw` as that type: lists become tuples, and objects dataclasses, where the type says so."""
    # Not strict, since a program may hand torch a 0 for a flag, and the probe writes what it finds.
    return msgspec.convert(raw, kind, strict=False)


def build(model: type[T], raw: Any, **given: Any) -> T:
    """A dataclass. Each field that is not `given` comes from the key of its name, or keeps its default."""
    fields = checked(raw, _schema(typing.cast(Hashable, model), tuple(given)))
    return model(**msgspec.structs.asdict(fields), **given)


@functools.cache
def _schema(model: Any, without: tuple[str, ...]) -> type[msgspec.Struct]:
    types = typing.get_type_hints(model, include_extras=True)
    fields = [
        (field.name, types[field.name], _default(field))
        for field in dataclasses.fields(model)
        if field.name not in without
    ]
    return msgspec.defstruct(model.__name__, fields, kw_only=True)


def _default(field: "dataclasses.Field[Any]") -> Any:
    if field.default_factory is not dataclasses.MISSING:
        return msgspec.field(default_factory=field.default_factory)
    return msgspec.NODEFAULT if field.default is dataclasses.MISSING else field.default
