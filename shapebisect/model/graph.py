"""Ops on values. A value that no op of the graph makes is an input, so to cut an op is to leave it out."""

import itertools
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal

from shapebisect.model.argument import Arg, Body, Call, Definition, Member, Ref, Symbol, refs, transform, walk
from shapebisect.model.failure import Place
from shapebisect.model.value import Value

Form = Literal["call", "method", "operator", "attribute", "setattr", "getitem", "setitem", "assert"]
Role = Literal[
    "", "layer", "function", "wrapped", "backward", "step", "zero_grad", "build", "source", "check", "kernel"
]
Keywords = tuple[tuple[str, Arg], ...]
_CHANGE_STATE = ("backward", "step", "zero_grad", "wrapped")
MAIN_GUARD = Symbol('__name__ == "__main__"', "")
WARNING_FILTER = Symbol("warnings.filterwarnings", "warnings")


@dataclass(frozen=True)
class Op:
    id: int
    form: Form
    name: str = ""
    """The method, operator or attribute; a call has a `callee` instead. An assert may have a template."""
    callee: Arg = None
    args: tuple[Arg, ...] = ()
    kwargs: Keywords = ()
    result: Arg = None
    writes: tuple[int, ...] = ()
    role: Role = ""
    regions: tuple[Arg, ...] = ()
    scope: int = 0
    training: bool = True
    step: int = 0
    stack: tuple[Place, ...] = ()
    """The user's frames, innermost first; empty for an op that was not recorded but added."""
    by_library: bool = False
    package: str = "torch"
    """Whose code it runs: a package's import name, or `user`."""
    was: tuple[Arg, ...] | None = None
    gradient: tuple[int, int] | None = None
    """Which of its outputs a watched gradient reached, and that gradient's value."""

    @cached_property
    def operands(self) -> tuple[Arg, ...]:
        return (self.callee, *self.args, *(value for _, value in self.kwargs))

    @cached_property
    def nodes(self) -> tuple[Arg, ...]:
        return tuple(node for operand in self.operands for node in walk(operand))

    @cached_property
    def inputs(self) -> tuple[int, ...]:
        return tuple(node.id for node in self.nodes if isinstance(node, Ref))

    @cached_property
    def outputs(self) -> tuple[int, ...]:
        return tuple(refs(self.result))

    @cached_property
    def body(self) -> Body | None:
        return next((node for node in self.nodes if isinstance(node, Body)), None)

    @property
    def place(self) -> Place | None:
        return self.stack[0] if self.stack else None

    @property
    def renames(self) -> bool:
        """Whether its result is only the new state of its first operand, which keeps its variable."""
        return bool(self.writes) and (self.form not in ("call", "method") or self.name.endswith("_"))

    def keyword(self, name: str, default: Arg = None) -> Arg:
        return dict(self.kwargs).get(name, default)

    def with_keyword(self, name: str, value: Arg) -> "Op":
        return replace(self, kwargs=tuple({**dict(self.kwargs), name: value}.items()))

    def with_nodes(self, new: Mapping[int, Arg]) -> "Op":
        """With others at these places among its `nodes`."""
        places = itertools.count()
        return self.transformed(lambda node: new.get(next(places), node))

    def transformed(self, change: Callable[[Arg], Arg]) -> "Op":
        return replace(
            self,
            callee=transform(self.callee, change),
            args=tuple(transform(arg, change) for arg in self.args),
            kwargs=tuple((key, transform(arg, change)) for key, arg in self.kwargs),
        )


@dataclass(frozen=True)
class Contrast:
    """The one setting in which the reference side of a mismatch differs from the graph as it stands.

    With `repeat` there is none: the op is random, and differs from itself.
    """

    kind: Literal["keyword", "regions", "training", "layout", "dtype", "device", "compile", "repeat"]
    subject: int = 0
    """The op that has the keyword, or the value that has the layout."""
    name: str = ""
    other: Arg = None
    """The keyword's value on the reference side; None leaves it out."""
    regions: tuple[Arg, ...] = ()


@dataclass(frozen=True, eq=False)
class Graph:
    ops: tuple[Op, ...]
    values: Mapping[int, Value]
    raiser: int = 0
    """The op that must raise."""
    fault: int = 0
    """The op at fault: for a failure in backward, the forward op."""
    pinned: frozenset[int] = frozenset()
    """Ops that the failure's story needs, even if the error could be had without them."""
    switches: tuple[Arg, ...] = ()
    contrast: Contrast | None = None
    compact: bool = False
    """Ops that shared a line of the user's share one here. Set last: it hides values from the runner."""
    seeded: bool = False
    """Seed it even if nothing in it looks random."""

    @cached_property
    def by_id(self) -> dict[int, Op]:
        return {op.id: op for op in self.ops}

    @cached_property
    def makers(self) -> dict[int, Op]:
        """The op that makes each value; a function's parameters are made by the op that holds it."""
        made = {value: op for op in self.ops if op.body for value in refs(*op.body.params)}
        return made | {value: op for op in self.ops for value in op.outputs}

    @cached_property
    def users(self) -> dict[int, list[Op]]:
        users: dict[int, list[Op]] = {}
        for op in self.ops:
            for value in dict.fromkeys(op.inputs):
                users.setdefault(value, []).append(op)
        return users

    @cached_property
    def inputs(self) -> tuple[Value, ...]:
        """The tensors that a repro must construct, in the order of their first use."""
        return tuple(
            self.values[it] for it in self.users if it not in self.makers and not self.is_attribute(it)
        )

    @cached_property
    def kept(self) -> frozenset[int]:
        return self.pinned | {self.raiser, self.fault}

    @cached_property
    def next_id(self) -> int:
        return max([*self.values, *self.by_id, self.raiser, self.fault]) + 1

    def is_attribute(self, value: int) -> bool:
        owner = self.values[value].owner
        return owner is not None and owner[0] in self.makers

    def tensors(self, ids: Iterable[int]) -> list[Value]:
        return [self.values[it] for it in ids if self.values[it].shape is not None]

    def reads(self, op: Op) -> list[Value]:
        """The tensors that an op is given, and the weights of its layer or optimizer."""
        objects = [self.values[it] for it in op.inputs if self.values[it].shape is None]
        held = [part for it in objects for part in it.parts]
        built = [self.makers[it.id] for it in objects if op.role == "step" and it.id in self.makers]
        return self.tensors([*op.inputs, *held, *(value for build in built for value in build.inputs)])

    def build_of(self, op: Op) -> Op | None:
        """The op that built the layer, optimizer or wrapped function that this op calls."""
        subject = op.args[0] if op.form == "method" and op.args else op.callee
        build = self.makers.get(subject.id) if isinstance(subject, Ref) else None
        return build if build is not None and build.role == "build" else None

    def title(self, op: Op) -> str:
        """The op as a maintainer would search for it."""
        callee = (self.build_of(op) or op).callee
        if callee == Symbol("builtins.list", "builtins") and isinstance(op.args[0], Call):
            callee = op.args[0]
        while isinstance(callee, Member | Call):
            if isinstance(callee, Call) and callee.args and isinstance(callee.args[0], Definition):
                return callee.args[0].name
            callee = callee.owner if isinstance(callee, Member) else callee.callee
        if isinstance(callee, Symbol):
            return callee.text.removeprefix("builtins.") + (f".{op.name}" if op.form == "method" else "")
        if isinstance(callee, Definition):
            return callee.name
        indexing = {"getitem": "indexing", "setitem": "index assignment", "assert": "assert"}
        return indexing.get(op.form) or (f"Tensor.{op.name}" if op.name.isidentifier() else op.name)

    def short_title(self, op: Op) -> str:
        parts = self.title(op).split(".")
        return ".".join(parts[-2:]) if op.role in ("step", "zero_grad") else parts[-1]

    def ancestors(self, roots: Iterable[Op], depth: float = float("inf")) -> set[int]:
        """The roots, and the ops within `depth` hops that feed them. An object always brings its maker."""
        distance: dict[int, float] = {op.id: 0 for op in roots}
        todo = list(distance)
        for current in todo:
            for value in self.by_id[current].inputs:
                maker, is_object = self.makers.get(value), self.values[value].shape is None
                hops = distance[current] + (not is_object and self.by_id[current].body is None)
                if (
                    maker
                    and value in maker.outputs
                    and hops <= depth
                    and hops < distance.get(maker.id, hops + 1)
                ):
                    distance[maker.id] = hops
                    todo.append(maker.id)
        return set(distance)

    def descendants(self, root: Op) -> set[int]:
        found, todo = {root.id}, [root]
        for op in todo:
            for user in (user for value in op.outputs for user in self.users.get(value, ())):
                if user.id not in found:
                    found.add(user.id)
                    todo.append(user)
        return found

    def between(self, first: Op, last: Op) -> set[int]:
        return self.descendants(first) & self.ancestors([last])

    def with_ops(self, ops: Iterable[Op]) -> "Graph":
        return replace(self, ops=tuple(ops))

    def with_op(self, changed: Op) -> "Graph":
        return self.with_ops(changed if op.id == changed.id else op for op in self.ops)

    def with_values(self, *changed: Value) -> "Graph":
        return replace(self, values={**self.values, **{value.id: value for value in changed}})

    def with_value(self, value: int, **changes: Any) -> "Graph":
        return self.with_values(replace(self.values[value], **changes))

    def rewired(self, sources: Mapping[int, int]) -> "Graph":
        """With every use of a value in `sources` turned to its replacement."""

        def source(value: int) -> int:
            for _ in sources:
                if value not in sources:
                    break
                value = sources[value]
            return value

        def rewire(op: Op) -> Op:
            if sources.keys().isdisjoint(op.inputs):
                return op
            op = op.transformed(lambda arg: Ref(source(arg.id)) if isinstance(arg, Ref) else arg)
            return replace(op, writes=tuple(map(source, op.writes)))

        return self.with_ops(map(rewire, self.ops))

    def only(self, ids: Collection[int]) -> "Graph":
        """Just these ops. One whose function is gone moves out to the function around that."""
        outer = {op.body.scope: op.scope for op in self.ops if op.body}
        ops = [op for op in self.ops if op.id in ids]
        scopes = {0} | {op.body.scope for op in ops if op.body}

        def home(scope: int) -> int:
            return scope if scope in scopes else home(outer.get(scope, 0))

        return self.with_ops(op if op.scope in scopes else replace(op, scope=home(op.scope)) for op in ops)

    def pruned(self) -> "Graph":
        """Without the ops and values that cannot bear on the failure."""
        live = {op.id for op in self.ops if op.id in self.kept or op.role in _CHANGE_STATE}
        while True:
            live = self.ancestors(self.by_id[it] for it in live)
            ops = [self.by_id[it] for it in live]
            storages = {it.storage for op in ops for it in (*self.reads(op), *self.tensors(op.outputs))}
            effects = {op.id for op in self.ops if op.id not in live and self._acts_on(op, storages)}
            if not effects:
                break
            live |= effects
        graph = self.only(live)
        used = {*graph.users, *graph.makers}
        used |= {part for value in used for part in self.values[value].parts}
        return replace(graph, values={it: self.values[it] for it in used})

    def _acts_on(self, op: Op, storages: set[int]) -> bool:
        subjects = op.writes or (op.inputs[:1] if op.name in ("register_hook", "retain_grad") else ())
        return any(self.values[value].storage in storages for value in subjects)
