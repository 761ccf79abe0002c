"""Turns the part of the window that bears on a failure into JSON and raw bytes."""

from __future__ import annotations

import ctypes
import enum
import inspect
import os
import sys
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from ..passive import attributes
from ..places import LIBRARY, USER, Places
from ..protocol import PlaceEntry
from .records import Body, Construct, Named, Op, Opaque, Statement, TracedValue, inputs_of, values_in
from .spelling import importable_name, package_of, spell, stored_names

if TYPE_CHECKING:
    from .loaders import Batch

RECENT_STEPS, RECENT_OPS = 2, 1200
MOST_ELEMENTS, MOST_BYTES = 1 << 22, 1 << 27
_ROLES = ("layer", "function", "wrapped", "backward", "kernel")


def ancestry(window: list[Op], roots: list[Op]) -> list[Op]:
    """The roots and the ops that they depend on, nearest first."""
    by_id = {op.id: op for op in window}
    found = {op.id: op for op in roots}
    todo = list(found.values())
    for op in todo:
        for value in inputs_of(op):
            maker = value.built or by_id.get(value.op) or (value.owner and by_id.get(value.owner[0].op))
            if maker and maker.id not in found:
                found[maker.id] = maker
                todo.append(maker)
    return todo


def _may_fail_late(op: Op) -> bool:
    """A kernel that is given a bad index, or is the user's own, fails only at some later op."""
    indices = (it for it in inputs_of(op) if it.dtype in (torch.int64, torch.int32))
    return op.form == "kernel" or any(value.device.type != "cpu" for value in indices)


def relevant(window: list[Op], roots: list[Op], step: int) -> list[Op]:
    recent = [op for op in window[-RECENT_OPS:] if op.step >= step - RECENT_STEPS]
    needed = ancestry(window, roots)
    recent += ancestry(window, [op for op in window if op.step >= step - 1 and _may_fail_late(op)])
    storages = {value.storage for op in needed for value in inputs_of(op)}
    first = min((op.step for op in needed if op.role != "build"), default=step)
    effects = [
        op
        for op in window
        if op.step >= first
        and (
            op.form in ("backward", "optimizer")
            or any(value.storage in storages for value in values_in(op.writes))
        )
    ]
    hooks = [op for op in window if op.target == "register_hook" and op.args[0].storage in storages]
    chosen = {op.id for op in (*recent, *needed, *effects, *hooks)}
    in_window = {op.id for op in window}
    older = [op for op in needed if op.id not in in_window and op.role != "build"]
    return [*sorted(older, key=lambda op: op.id), *(op for op in window if op.id in chosen)]


class Exporter:
    def __init__(self, places: Places, paths: dict[int, str]) -> None:
        self.places = places
        self.paths = paths
        self.unregistered: dict[int, dict[str, Any]] = {}
        self.tells_devices_apart = False
        self.blobs: list[bytes] = []
        self.ops: list[dict[str, Any]] = []
        self.values: dict[int, dict[str, Any]] = {}
        self.place_list: list[PlaceEntry] = []
        self.batches: list[dict[str, Any]] = []
        self._place_numbers: dict[tuple[int, int], int] = {}
        self._batch_numbers: dict[int, int] = {}
        self._bytes = 0

    def stack(self, sites: Any) -> list[int]:
        numbers = []
        for site in sites:
            if self.places[site[0].co_filename] == USER:
                key = (id(site[0]), site[1])
                if key not in self._place_numbers:
                    self._place_numbers[key] = len(self.place_list)
                    self.place_list.append(self.places.place_at(site))
                numbers.append(self._place_numbers[key])
        return numbers

    def device(self, device: torch.device) -> str:
        return str(device if self.tells_devices_apart else device.type)

    def op(self, op: Op) -> None:
        form, target, args, kwargs = op.form, op.target, op.args, op.kwargs
        role = op.role or (form if form in _ROLES else "")
        if form in ("torch", "backward"):
            form, target, args, kwargs = spell(op)
        elif form == "optimizer":
            form, role = "method", target
        elif form in _ROLES:
            form = "call"
        if op.form == "function":
            callee: Any = {"member": [self.encode(target), "apply"]}
        else:
            callee = self.encode(target) if form == "call" else None
        if role == "build" and op.result.dtype is not None:
            kwargs = {**kwargs, **_placement(op.result)}
        if not op.writes or op.form == "layer":
            self._name_results(op)
        by_library = bool(op.sites) and self.places[op.sites[0][0].co_filename] == LIBRARY
        entry = {
            "id": op.id,
            "form": form,
            "name": "" if form == "call" else target,
            "callee": callee,
            "args": [self.encode(arg) for arg in args],
            "kwargs": [[key, self.encode(arg)] for key, arg in kwargs.items()],
            "writes": [self.value(value) for value in values_in(op.writes)],
            "regions": [self.encode(region) for region in op.regions],
            "scope": op.scope,
            "step": op.step,
            "role": role,
            "stack": self.stack(op.sites),
            "by_library": by_library,
            "training": op.training,
            "package": self._package(target) if form == "call" else "torch",
            "gradient": op.gradient and [op.output, self.value(op.gradient)],
        }
        # After the arguments, so that what they were built by comes first.
        self.ops.append(entry)
        entry["result"] = self._result(op.result, op.id)

    def _name_results(self, op: Op) -> None:
        names, unpacked = stored_names(op.sites)
        results = [op.result] if not unpacked else op.result if isinstance(op.result, tuple) else []
        for name, result in zip(names, results):
            values = values_in(result)
            for index, value in enumerate(values):
                value.name = value.name or (name if len(values) == 1 else f"{name}{index}")

    def _result(self, result: Any, maker: int) -> Any:
        if isinstance(result, TracedValue):
            return {"ref": self.value(result)} if result.op == maker else None
        if isinstance(result, tuple):
            return {"tuple": [self._result(item, maker) for item in result]}
        if isinstance(result, dict):
            return {"dict": [[self.encode(key), self._result(item, maker)] for key, item in result.items()]}
        return None

    def _package(self, target: Any) -> str:
        if isinstance(target, TracedValue):
            return self._package(target.built.target) if target.built else "torch"
        if isinstance(target, Construct):
            return self._package(target.callee)
        return "user" if self._definition(target) else package_of(target)

    def value(self, value: TracedValue) -> int:
        if value.id in self.values:
            return value.id
        thing = value.alive and value.alive()
        if value.built is not None:
            self._name_results(value.built)
        entry = self.values[value.id] = {
            "id": value.id,
            "storage": value.storage,
            "stack": self.stack(value.sites),
        }
        entry.update(name=value.name, path=self.paths.get(id(thing), ""), requires_grad=value.requires_grad)
        if value.shape is not None:
            entry.update(
                shape=[int(size) for size in value.shape],
                stride=[int(step) for step in value.stride or ()],
                dtype=_bare(value.dtype),
                device=self.device(value.device),
                leaf=value.leaf,
                dual=value.dual,
                sparse=thing is not None and thing.is_sparse,
            )
            entry.update(spread_of(thing))
            if value.kept is not None:
                self.content(value, value.kept)
        if id(thing) in self.unregistered:
            entry["unregistered"] = self.unregistered[id(thing)]
        if value.batch is not None:
            entry["batch"] = self.batch(value.batch)
        if value.built is not None:
            self.op(value.built)
            entry["hooks"] = [
                self.encode(hook) for hook in attributes(thing).get("_backward_hooks", {}).values()
            ]
        if value.owner is not None and (value.owner[0].built is None or value.owner[0].id in self.values):
            entry["owner"] = [self.value(value.owner[0]), value.owner[1]]
        elif value.owner is not None:
            entry["owner"] = [value.owner[0].id, value.owner[1]]
        entry["parts"] = [self.value(part) for part in value.parts]
        return value.id

    def batch(self, batch: Batch) -> int:
        if id(batch) not in self._batch_numbers:
            self._batch_numbers[id(batch)] = len(self.batches)
            loader = batch.loader
            self.batches.append(
                {
                    "number": batch.number,
                    "indices": batch.indices,
                    "stack": self.stack(loader.sites),
                    "item_stack": self.stack(loader.item_site),
                    "length": loader.length,
                    "batch_size": loader.batch_size,
                    "drop_last": loader.drop_last,
                }
            )
        return self._batch_numbers[id(batch)]

    def content(self, value: TracedValue, tensor: Tensor, most: int = MOST_ELEMENTS) -> None:
        """Add what a tensor holds: its range always, its bytes if there is room."""
        entry = self.values[self.value(value)]
        try:
            if list(tensor.shape) != entry.get("shape") or not 0 < tensor.numel() <= max(most, MOST_ELEMENTS):
                return
            dense = tensor.detach().to_dense().cpu().resolve_conj().resolve_neg().contiguous()
            if type(dense) is not Tensor:  # a fake tensor has only symbols to give
                return
            entry["range"] = _range(dense)
            size = dense.numel() * dense.element_size()
            if dense.numel() <= most and self._bytes + size <= MOST_BYTES:
                self.blobs.append(ctypes.string_at(dense.data_ptr(), size))
                entry["data"] = [self._bytes, size]
                self._bytes += size
        except (RuntimeError, TypeError, ValueError):
            pass  # on the meta device, escaped from vmap, on a spoiled GPU

    def encode(self, thing: Any) -> Any:
        if isinstance(thing, TracedValue):
            return {"ref": self.value(thing)}
        if isinstance(thing, Named):
            return {"symbol": thing, "module": _module_of(thing)}
        if isinstance(thing, Statement):
            return {"symbol": thing.text, "module": thing.module}
        if isinstance(thing, Opaque):
            return {"opaque": thing}
        if type(thing) is str and os.path.isabs(thing) and len(thing) > 1:  # a repro holds no path of theirs
            return {"opaque": "path"}
        if thing is None or type(thing) in (bool, int, float, str):
            return thing
        if isinstance(thing, (tuple, list)):
            return {"list" if isinstance(thing, list) else "tuple": [self.encode(item) for item in thing]}
        if isinstance(thing, dict):
            return {"dict": [[self.encode(key), self.encode(item)] for key, item in thing.items()]}
        if isinstance(thing, slice):
            return {"slice": [self.encode(part) for part in (thing.start, thing.stop, thing.step)]}
        if isinstance(thing, Construct):
            keywords = [[key, self.encode(item)] for key, item in thing.kwargs.items()]
            return {"call": [self.encode(thing.callee), [self.encode(arg) for arg in thing.args], keywords]}
        if isinstance(thing, Body):
            return {"body": [thing.scope, self.encode(thing.params), self.encode(thing.result)]}
        return self._encode_object(thing)

    def _encode_object(self, thing: Any) -> Any:
        if thing is ... or type(thing) in (complex, range, bytes):
            return {"symbol": "..." if thing is ... else repr(thing), "module": ""}
        if isinstance(thing, torch.device):
            return self.device(thing)
        if isinstance(thing, (torch.dtype, torch.layout, torch.memory_format)):
            return self.encode(Named(thing))
        if isinstance(thing, torch.Generator):
            return None
        if isinstance(thing, enum.Enum):
            return self.encode(thing.value)
        if inspect.ismodule(thing):
            return self.encode(Named(thing.__name__))
        if inspect.ismethod(thing) and inspect.isclass(thing.__self__):
            return {"member": [self.encode(thing.__self__), thing.__name__]}
        if type(thing).__name__ == "_WrappedHook":
            thing = thing.hook
        definition = self._definition(thing)
        if definition:
            return {"definition": definition}
        name = importable_name(thing) if callable(thing) else None
        return self.encode(Named(name)) if name else {"opaque": type(thing).__name__}

    def _definition(self, thing: Any) -> dict[str, Any] | None:
        """Where the user defined this function or class, if they did."""
        members = (
            [getattr(it, "__func__", it) for it in vars(thing).values()]
            if inspect.isclass(thing)
            else [thing]
        )
        for member in members:
            code = inspect.unwrap(member).__code__ if inspect.isfunction(member) else None
            if code is not None and self.places[code.co_filename] == USER:
                key, offset = self.places.source_of(code)
                return {"file": key, "line": code.co_firstlineno + offset, "name": thing.__name__}
        return None


def _module_of(name: str) -> str:
    """What a repro must import to use the name."""
    parts = name.split(".")
    if parts[:2] == ["torch", "ops"] and parts[2:3] and parts[2] in sys.modules:  # it registers the op
        return parts[2]
    prefixes = [".".join(parts[:length]) for length in range(len(parts), 0, -1)]
    return next((prefix for prefix in prefixes if prefix in sys.modules), parts[0])


def _bare(dtype: Any) -> str:
    return str(dtype).replace("torch.", "")


def _placement(layer: TracedValue) -> dict[str, Any]:
    dtype = {"dtype": layer.dtype} if layer.dtype is not torch.float32 else {}
    return {**dtype, **({"device": layer.device} if layer.device.type != "cpu" else {})}


def _range(dense: Tensor) -> dict[str, Any]:
    real = torch.view_as_real(dense) if dense.is_complex() else dense
    if not real.is_floating_point():
        return {"low": int(real.min()), "high": int(real.max()), "nans": 0, "infinities": 0}
    low, high = real.min().item(), real.max().item()
    if abs(low) + abs(high) < float("inf"):
        return {"low": low, "high": high, "nans": 0, "infinities": 0}
    numbers = real[~real.isnan()]
    low, high = (numbers.min().item(), numbers.max().item()) if len(numbers) else (low, high)
    return {"low": low, "high": high, "nans": int(real.isnan().sum()), "infinities": int(real.isinf().sum())}


def spread_of(tensor: Any) -> dict[str, Any]:
    """A DTensor's mesh and placements."""
    if type(tensor).__name__ != "DTensor" or not type(tensor).__module__.startswith("torch."):
        return {}
    placements = [f"{type(it).__name__}({getattr(it, 'dim', '')})" for it in tensor.placements]
    return {"mesh": list(tensor.device_mesh.shape), "placements": placements}
