"""Turns a capture's JSON header into the model.

A field of plain data needs no line here: give it a default in the model, and it is read, and checked,
from the key of the same name. Only fields that are stored in another form are spelled out.
"""

import math
from dataclasses import dataclass
from typing import Annotated, Any

from msgspec import Meta

from shapebisect.model.argument import Arg, Body, Call, Definition, Member, Opaque, Ref, Seq, Symbol
from shapebisect.model.capture import Capture, EarlierCall, Missing, Trace
from shapebisect.model.environment import Environment
from shapebisect.model.failure import Place
from shapebisect.model.graph import Graph, Op
from shapebisect.model.value import (
    RANDN,
    ZEROS,
    Batch,
    Fill,
    Layout,
    Value,
    can_hold_data,
    is_inexact,
    item_bytes,
)
from shapebisect.model.variables import Variables
from shapebisect.target.capture_variables import VariablesReader
from shapebisect.target.validation import Json, build, checked

_Count = Annotated[int, Meta(ge=0)]


@dataclass(frozen=True)
class _Storage:
    """The keys of a value that its layout and fill are made from."""

    shape: tuple[_Count, ...] | None = None
    stride: tuple[int, ...] = ()
    dtype: str = ""
    data: tuple[_Count, _Count] | None = None
    """The offset and length of its bytes."""


def capture_from(header: Json, data: memoryview) -> Capture:
    facts = checked(header["facts"], Json)
    capture = build(
        Capture,
        header,
        trace=_TraceReader(header["trace"], data).trace() if "trace" in header else None,
        suspicions=(),
        missing=checked(facts.get("missing"), Missing | None),
        error=checked((facts["error"], facts["scale"]), tuple[float, float]) if "error" in facts else None,
    )
    # Both are kept as they came, and read only when the report is written, which is late to refuse them.
    Environment.from_json(capture.environment or {})
    Environment.from_json({"torch": capture.torch or {}})
    return capture


class _TraceReader:
    def __init__(self, raw: Json, data: memoryview) -> None:
        self.raw, self.data = raw, data
        # By number, and not in lists, where a negative number would find an item.
        self.places = dict(enumerate(checked(raw["places"], list[Place])))
        self.batches = dict(enumerate(map(self._batch, raw["batches"])))

    def trace(self) -> Trace:
        raw = self.raw
        values = {value.id: value for value in map(self._value, raw["values"])}
        graph = Graph(tuple(map(self._op, raw["ops"])), values, switches=_arguments(raw["switches"]))
        trace = build(
            Trace,
            raw,
            graph=graph,
            raiser=graph.by_id.get(raw["raiser"]),
            fault=graph.by_id.get(raw["fault"]),
            origin=graph.by_id.get(raw["origin"]),
            nan_input=checked(raw.get("came_with"), int | None),
            earlier=tuple(build(EarlierCall, it, stack=self._stack(it["stack"])) for it in raw["earlier"]),
            fetching=None if raw["fetching"] is None else self.batches[raw["fetching"]],
            largest=tuple(checked((it["value"], it["bytes"]), tuple[int, int]) for it in raw["largest"]),
            variables=self._variables(values),
        )
        _check_references(trace)
        return trace

    def _variables(self, values: dict[int, Value]) -> Variables:
        if "python" not in self.raw:
            return Variables()
        return VariablesReader(self.raw["python"], values, self._stack, _argument).variables()

    def _stack(self, numbers: list[int]) -> tuple[Place, ...]:
        return tuple([self.places[number] for number in numbers])

    def _batch(self, raw: Json) -> Batch:
        loader, item = (next(iter(self._stack(raw[key])), None) for key in ("stack", "item_stack"))
        # A sampler of the user's may hold anything under these names.
        indices, size = raw["indices"] or (), raw["batch_size"]
        return build(
            Batch,
            raw,
            indices=tuple(indices) if all(isinstance(index, int) for index in indices) else (),
            loader=loader,
            item=item,
            batch_size=size if isinstance(size, int) else None,
            drop_last=bool(raw["drop_last"]),
        )

    def _op(self, raw: Json) -> Op:
        args = _arguments(raw["args"])
        return build(
            Op,
            raw,
            callee=_argument(raw["callee"]),
            args=args,
            kwargs=_keywords(raw["kwargs"]),
            result=_argument(raw["result"]),
            regions=_arguments(raw["regions"]),
            stack=self._stack(raw["stack"]),
            was=args,
        )

    def _value(self, raw: Json) -> Value:
        storage = build(_Storage, raw)
        return build(
            Value,
            raw,
            layout=Layout.of(storage.shape or (), storage.stride),
            fill=self._fill(storage),
            stack=self._stack(raw["stack"]),
            was=storage.shape,
            batch=self.batches[raw["batch"]] if "batch" in raw else None,
            hooks=_arguments(raw.get("hooks", [])),
        )

    def _fill(self, storage: _Storage) -> Fill:
        dtype = storage.dtype
        if storage.data is None or not can_hold_data(dtype):
            return RANDN if is_inexact(dtype) and "float8" not in dtype else ZEROS
        start, size = storage.data
        data = bytes(self.data[start : start + size])
        if len(data) != math.prod(storage.shape or ()) * item_bytes(dtype):
            raise ValueError("a tensor's bytes do not fit its shape")
        return Fill("data", data=data)


def _check_references(trace: Trace) -> None:
    graph = trace.graph
    used = {*graph.users, *graph.makers, trace.nan_input, *(value for value, _ in trace.largest)}
    for op in graph.ops:
        used.update(op.writes, (op.gradient or ())[1:])
    for value in graph.values.values():
        used.update(value.parts, [value.gradient])
    if not used - {None} <= graph.values.keys():
        raise ValueError("it uses a value that it does not hold")


def _arguments(raw: Any) -> tuple[Arg, ...]:
    return tuple(map(_argument, checked(raw, list)))


def _keywords(raw: Any) -> tuple[tuple[str, Arg], ...]:
    return tuple((key, _argument(value)) for key, value in checked(raw, list[tuple[str, Any]]))


def _argument(raw: Any) -> Arg:
    match raw:
        case None | int() | float() | str():
            return raw
        case {"ref": int(value)}:
            return Ref(value)
        case {"symbol": str(text), "module": str(module)}:
            return Symbol(text, module)
        case {"list": items}:
            return Seq("list", _arguments(items))
        case {"tuple": items}:
            return Seq("tuple", _arguments(items))
        case {"slice": [_, _, _] as bounds}:
            return Seq("slice", _arguments(bounds))
        case {"dict": list(pairs)}:
            return Seq("dict", tuple(Seq("tuple", _arguments([key, value])) for key, value in pairs))
        case {"call": [callee, args, kwargs]}:
            return Call(_argument(callee), _arguments(args), _keywords(kwargs))
        case {"member": [owner, str(name)]}:
            return Member(_argument(owner), name)
        case {"definition": where}:
            return build(Definition, where)
        case {"body": [int(scope), {"tuple": params}, result]}:
            return Body(scope, _arguments(params), _argument(result))
        case {"opaque": str(kind)}:
            return Opaque(kind)
    raise ValueError("an argument is of no known form")
