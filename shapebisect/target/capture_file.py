"""Reads a capture: a magic line, the header's length, a JSON header, then raw tensor bytes."""

import json
import re
import zlib
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

from shapebisect.model.argument import Arg, Body, Call, Definition, Member, Opaque, Ref, Seq, Symbol
from shapebisect.model.capture import Capture, EarlierCall, Missing, Trace
from shapebisect.model.errors import UserError
from shapebisect.model.failure import Failure, Place, headline
from shapebisect.model.graph import Graph, Op
from shapebisect.model.value import RANDN, ZEROS, Batch, Fill, Layout, Range, Value, can_hold_data, is_inexact

MAGIC = b"shapebisect capture\n"
FORMAT = 1
Json = dict[str, Any]
_CHILD_DIED = re.compile(r"ProcessExited|worker .*(killed|exited)|BrokenProcessPool|SystemExit")


def is_capture(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(len(MAGIC)) == MAGIC or path.suffix == ".capture"


def read_capture(path: Path) -> Capture:
    return _read(path)[0]


def with_cause(capture: Capture, children: Iterable[Path]) -> Capture:
    """The capture of the child process whose failure this one only relays, if there is one; else itself."""
    found = sorted(map(_read, children), key=lambda it: it[0].time, reverse=capture.failure.kind == "hang")
    for child, survived in found:
        if _caused(child.failure, capture.failure, survived):
            return replace(child, entry=capture.entry or child.entry, written=capture.written)
    return capture


def _caused(child: Failure, parent: Failure, survived: bool) -> bool:
    if "hang" in (child.kind, parent.kind):
        return child.kind == parent.kind or not survived
    if not survived and _CHILD_DIED.search(parent.error + parent.message):
        return True
    told = parent.message + parent.traceback
    relayed = child.error in parent.error + parent.message and headline(child.message) in told
    return child.kind == "exception" and relayed


def _read(path: Path) -> tuple[Capture, bool]:
    """The capture, and whether its process went on afterwards."""
    try:
        content = path.read_bytes()
    except OSError as error:
        raise UserError(f"cannot read {path}: {error.strerror}") from None
    start = len(MAGIC) + 8
    end = start + int.from_bytes(content[len(MAGIC) : start], "little")
    try:
        if not content.startswith(MAGIC):
            raise ValueError
        header = json.loads(content[start:end])
        if header["format"] > FORMAT:
            known = f"this shapebisect reads up to {FORMAT}: upgrade it"
            raise UserError(f"{path} has capture format {header['format']}, and {known}")
        data = memoryview(content)[end:]
        if len(data) != header["data_bytes"] or zlib.crc32(data) != header["data_crc32"]:
            raise ValueError
        return _capture(header, data), bool(header["facts"].get("survived"))
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        raise UserError(f"{path} is not a whole capture: it was cut short or damaged") from None


def _capture(header: Json, data: memoryview) -> Capture:
    failure, facts = header["failure"], header["facts"]
    missing = facts.get("missing")
    return Capture(
        failure=Failure(**{**failure, "stack": tuple(Place(**place) for place in failure["stack"])}),
        trace=_Reader(header["trace"], data).trace() if "trace" in header else None,
        untraced=header["untraced"],
        missing=Missing(**{**missing, "present": tuple(missing["present"])}) if missing else None,
        error=(facts["error"], facts["scale"]) if "error" in facts else None,
        entry=header["entry"],
        sources=header["sources"],
        roots=tuple(header["roots"]),
        written=tuple(header["written"]),
        torch=header.get("torch"),
        environment=header.get("environment"),
        time=header["time"],
    )


class _Reader:
    def __init__(self, raw: Json, data: memoryview) -> None:
        self.raw, self.data = raw, data
        self.places = [Place(**place) for place in raw["places"]]
        self.batches = [self._batch(batch) for batch in raw["batches"]]

    def trace(self) -> Trace:
        raw = self.raw
        values = {value["id"]: self._value(value) for value in raw["values"]}
        graph = Graph(
            tuple(map(self._op, raw["ops"])), values, switches=tuple(map(_argument, raw["switches"]))
        )
        if not graph.users.keys() <= values.keys():
            raise ValueError
        return Trace(
            graph,
            raiser=graph.by_id.get(raw["raiser"]),
            fault=graph.by_id.get(raw["fault"]),
            origin=graph.by_id.get(raw["origin"]),
            nan_input=raw.get("came_with"),
            earlier=tuple(
                EarlierCall(call["step"], self._stack(call["stack"]), tuple(map(tuple, call["shapes"])))
                for call in raw["earlier"]
            ),
            losses=tuple((step, loss) for step, loss in raw["losses"]),
            fetching=None if raw["fetching"] is None else self.batches[raw["fetching"]],
            item=raw["item"],
            item_forms=tuple(raw.get("item_forms", ())),
            in_backward=tuple(Place(**place) for place in raw.get("in_backward", ())),
            recomputing=raw["recomputing"],
            largest=tuple((entry["value"], entry["bytes"]) for entry in raw["largest"]),
            eager_error=(raw["eager_error"][0], raw["eager_error"][1]) if "eager_error" in raw else None,
            from_statement=raw.get("from_statement", False),
            recorded=raw["recorded"],
            dozed=raw["dozed"],
            overflowed=raw["overflowed"],
        )

    def _stack(self, numbers: list[int]) -> tuple[Place, ...]:
        return tuple([self.places[number] for number in numbers])

    def _batch(self, raw: Json) -> Batch:
        loader, item = (next(iter(self._stack(raw[key])), None) for key in ("stack", "item_stack"))
        return Batch(
            raw["number"],
            tuple(raw["indices"] or ()),
            loader,
            item,
            raw["length"],
            raw["batch_size"],
            raw["drop_last"],
        )

    def _op(self, raw: Json) -> Op:
        args = tuple(map(_argument, raw["args"]))
        return Op(
            raw["id"],
            raw["form"],
            raw["name"],
            _argument(raw["callee"]),
            args,
            tuple((key, _argument(value)) for key, value in raw["kwargs"]),
            _argument(raw["result"]),
            tuple(raw["writes"]),
            raw["role"],
            tuple(map(_argument, raw["regions"])),
            raw["scope"],
            raw["training"],
            raw["step"],
            self._stack(raw["stack"]),
            raw["by_library"],
            raw["package"],
            was=args,
            gradient=raw["gradient"] and tuple(raw["gradient"]),
        )

    def _value(self, raw: Json) -> Value:
        shape, dtype = tuple(raw["shape"]) if "shape" in raw else None, raw.get("dtype", "")
        fill = RANDN if is_inexact(dtype) and "float8" not in dtype else ZEROS
        if "data" in raw and can_hold_data(dtype):
            start, size = raw["data"]
            fill = Fill("data", data=bytes(self.data[start : start + size]))
        return Value(
            raw["id"],
            shape,
            dtype,
            raw.get("device", "cpu"),
            Layout.of(shape or (), tuple(raw.get("stride", ()))),
            raw["requires_grad"],
            raw.get("leaf", True),
            raw.get("sparse", False),
            raw.get("dual", False),
            fill,
            raw["storage"],
            raw["name"],
            raw["path"],
            self._stack(raw["stack"]),
            was=shape,
            range=Range(**raw["range"]) if "range" in raw else None,
            batch=self.batches[raw["batch"]] if "batch" in raw else None,
            owner=(raw["owner"][0], raw["owner"][1]) if "owner" in raw else None,
            parts=tuple(raw["parts"]),
            hooks=tuple(map(_argument, raw.get("hooks", ()))),
            gradient=raw.get("gradient"),
        )


def _argument(raw: Any) -> Arg:
    match raw:
        case None | int() | float() | str():
            return raw
        case {"ref": value}:
            return Ref(value)
        case {"symbol": text, "module": module}:
            return Symbol(text, module)
        case {"dict": pairs}:
            return Seq("dict", tuple(Seq("tuple", tuple(map(_argument, pair))) for pair in pairs))
        case {"call": [callee, args, kwargs]}:
            keywords = tuple((key, _argument(value)) for key, value in kwargs)
            return Call(_argument(callee), tuple(map(_argument, args)), keywords)
        case {"member": [owner, name]}:
            return Member(_argument(owner), name)
        case {"definition": where}:
            return Definition(**where)
        case {"body": [scope, params, result]}:
            return Body(scope, tuple(map(_argument, params["tuple"])), _argument(result))
        case {"opaque": kind}:
            return Opaque(kind)
    ((kind, items),) = raw.items()
    return Seq(kind, tuple(map(_argument, items)))
