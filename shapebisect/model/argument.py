"""What an op is given: Python's own scalars, and the nodes below."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Literal, TypeAlias


@dataclass(frozen=True)
class Ref:
    """A value of the graph."""

    id: int


@dataclass(frozen=True)
class Seq:
    kind: Literal["list", "tuple", "dict", "slice"]
    items: tuple["Arg", ...]
    """A dict's items are pairs."""


@dataclass(frozen=True)
class Symbol:
    """Source text that means the same anywhere, once `module` is imported."""

    text: str
    module: str = "torch"


@dataclass(frozen=True)
class Call:
    callee: "Arg"
    args: tuple["Arg", ...] = ()
    kwargs: tuple[tuple[str, "Arg"], ...] = ()


@dataclass(frozen=True)
class Member:
    owner: "Arg"
    name: str


@dataclass(frozen=True)
class Definition:
    """A class or function of the user's; `source` is empty until it has been lifted."""

    file: str
    line: int
    name: str
    source: str = ""


@dataclass(frozen=True)
class Body:
    """A function made of the graph's ops that carry its `scope`."""

    scope: int
    params: tuple["Arg", ...]
    result: "Arg"


@dataclass(frozen=True)
class Opaque:
    """Something that no repro can spell."""

    kind: str


Node: TypeAlias = Ref | Seq | Symbol | Call | Member | Definition | Body | Opaque
Arg: TypeAlias = Node | bool | int | float | str | None


def children(arg: Arg) -> tuple[Arg, ...]:
    match arg:
        case Seq():
            return arg.items
        case Call():
            return (arg.callee, *arg.args, *(value for _, value in arg.kwargs))
        case Member():
            return (arg.owner,)
        case Body():
            return (arg.result,)
    return ()


def walk(arg: Arg) -> Iterator[Arg]:
    """The argument and all inside it, innermost first: the order in which `transform` visits them."""
    for child in children(arg):
        yield from walk(child)
    yield arg


def transform(arg: Arg, change: Callable[[Arg], Arg]) -> Arg:
    match arg:
        case Seq():
            arg = Seq(arg.kind, tuple(transform(item, change) for item in arg.items))
        case Call():
            arg = Call(
                transform(arg.callee, change),
                tuple(transform(item, change) for item in arg.args),
                tuple((key, transform(item, change)) for key, item in arg.kwargs),
            )
        case Member():
            arg = Member(transform(arg.owner, change), arg.name)
        case Body():
            arg = replace(arg, result=transform(arg.result, change))
    return change(arg)


def refs(*args: Arg) -> list[int]:
    return [node.id for arg in args for node in walk(arg) if isinstance(node, Ref)]


def paths(structure: Arg) -> Iterator[tuple[int, tuple[Arg, ...]]]:
    """Each value in a nest of tuples and dicts, with the indices that lead to it."""
    if isinstance(structure, Ref):
        yield structure.id, ()
    elif isinstance(structure, Seq):
        for index, item in enumerate(structure.items):
            key, inner = item.items if structure.kind == "dict" and isinstance(item, Seq) else (index, item)
            yield from ((value, (key, *rest)) for value, rest in paths(inner))
