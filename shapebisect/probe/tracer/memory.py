"""Says what holds the memory when it has run out, and whether it was growing."""

from __future__ import annotations

import contextlib
import functools
import mmap
from collections import Counter
from typing import TYPE_CHECKING, Any, Iterable, Iterator

import torch
from torch import Tensor

from ..passive import attributes
from ..places import USER
from .holders import Holder, held_in, holders_in
from .modules import named_state
from .records import values_in
from .tensors import PLAIN_TENSORS, Tensors, tensors_in
from .training import parameters_of

if TYPE_CHECKING:
    from ..frames import Frames
    from . import Tracer

MOST_LINES, MOST_HOLDERS, MOST_NODES = 5, 3, 200_000


def statistics(tensors: Tensors) -> dict[str, int]:
    """Torch's own count for the device in use. For the CPU it has none, so Linux's stands in."""
    # To ask a device that the program has not used would start it.
    used = {value.device.type for value in list(tensors.known.values())}
    for device in sorted(used & {"cuda", "xpu"}):
        counts = getattr(torch, device).memory_stats()
        if counts:
            return {
                "in_use": counts["allocated_bytes.all.current"],
                "reserved": counts["reserved_bytes.all.current"],
            }
    if "mps" in used:
        return {
            "in_use": torch.mps.current_allocated_memory(),
            "reserved": torch.mps.driver_allocated_memory(),
        }
    with contextlib.suppress(OSError), open("/proc/self/statm") as file:
        return {"in_use": int(file.read().split()[1]) * mmap.PAGESIZE}
    return {}


class Growth:
    """The memory in use at the start of steps 2, 4, 8 and so on."""

    def __init__(self) -> None:
        self.samples: dict[int, int] = {}

    def note(self, step: int, tensors: Tensors) -> None:
        if step > 1 and step & (step - 1) == 0 and step not in self.samples:
            self.samples[step] = statistics(tensors).get("in_use", 0)


@functools.lru_cache(maxsize=None)
def _saving_attributes(kind: Any) -> list[str]:
    """Not `_saved_`, which would run the unpacking hooks, and so a checkpoint's function."""
    return [name for name in dir(kind) if name.startswith("_raw_saved_")]


def _saved_by(node: Any) -> Iterator[Tensor]:
    kind: Any = type(node)
    for name in _saving_attributes(kind):
        with contextlib.suppress(RuntimeError):  # a backward has freed them
            saved = getattr(node, name)
            for item in saved if isinstance(saved, tuple) else [saved]:
                yield from tensors_in(getattr(item, "data", None))


class Census:
    """Counts each storage once, for the first that is found to hold it."""

    def __init__(self, tracer: Tracer, frames: Frames, on_cpu: bool) -> None:
        self._tracer, self._frames, self._on_cpu = tracer, frames, on_cpu
        self._recorder = tracer.recorder
        self._storages: set[int] = set()
        self._nodes: set[Any] = set()
        self._by_purpose: Counter[str] = Counter()
        self._by_site: Counter[Any] = Counter()
        self._node_sites = {number: op.sites for op in self._recorder.ops for number in self._nodes_of(op)}
        self._alike: dict[object, Any] = {}
        """Lines by what they saved, for the graphs of steps that have left the window."""

    @staticmethod
    def _nodes_of(op: Any) -> range:
        return range(*op.nodes) if values_in(op.result) else range(0)

    def taken(self) -> dict[str, Any]:
        self._count_training_state()
        places = self._recorder.places
        holders = holders_in(self._frames, self._tracer.layers.models.things(), places)
        contents = [(it, [it for it in held_in(it.content) if type(it) in PLAIN_TENSORS]) for it in holders]
        # The longest first: the last item of a list is often in a variable too.
        contents.sort(key=lambda pair: (-len(pair[1]), not any(map(_has_graph, pair[1]))))
        counted = [self._count_holder(holder, tensors) for holder, tensors in contents if tensors]
        alive = [value.alive() for value in list(self._recorder.tensors.known.values())]
        self._count_tensors([it for it in alive if type(it) in PLAIN_TENSORS])
        by_line: dict[tuple[str, int], list[Any]] = {}
        for site, size in self._by_site.most_common():
            place = places.place_at(site)
            by_line.setdefault((place["file"], place["line"]), [place, 0])[1] += size
        return {
            **statistics(self._recorder.tensors),
            "by_purpose": self._by_purpose.most_common(),
            "by_line": sorted(by_line.values(), key=lambda pair: -pair[1])[:MOST_LINES],
            "holders": sorted(counted, key=lambda it: -it["own"] - it["saved"])[:MOST_HOLDERS],
            "growth": sorted(self._tracer.growth.samples.items()),
        }

    def _count_training_state(self) -> None:
        models, optimizers = self._tracer.layers.models.things(), self._tracer.training.optimizers.things()
        layers = [value.alive() for value in self._tracer.layers.values()]
        weights = [it for model in (*models, *layers) if model is not None for _, it in named_state(model)]
        weights += [it for optimizer in optimizers for it in parameters_of(optimizer)]
        self._count(weights, "weights")
        self._count([it.grad for it in weights if it.is_leaf and it.grad is not None], "gradients")
        self._count(tensors_in([attributes(it).get("state") for it in optimizers]), "optimizer state")

    def _count_holder(self, holder: Holder, tensors: list[Tensor]) -> dict[str, Any]:
        own, saved = self._count_tensors(tensors)
        name, owner, content = holder
        kind = type(content).__name__
        return {"name": name, "owner": owner, "kind": kind, "count": len(tensors), "own": own, "saved": saved}

    def _count_tensors(self, tensors: list[Tensor]) -> tuple[int, int]:
        """Their own bytes, and those that their graphs have saved."""
        known, own = self._recorder.tensors.known, 0
        for tensor in reversed(tensors):
            value = known.get(id(tensor))
            sites = value.sites if value is not None and value.alive() is tensor else ()
            own += self._count([tensor], "other tensors", sites)
        # The newest graph first, since its lines are known.
        return own, sum(self._count_graph(it.grad_fn) for it in reversed(tensors) if _has_graph(it))

    def _count_graph(self, root: Any) -> int:
        total, todo = 0, [root]
        while todo and len(self._nodes) < MOST_NODES:
            node = todo.pop()
            if node is None or node in self._nodes:
                continue
            self._nodes.add(node)
            todo += [following for following, _ in node.next_functions]
            for tensor in _saved_by(node):
                likeness = (type(node), tensor.shape if not tensor.is_nested else None)
                sites = self._node_sites.get(node._sequence_nr()) or self._alike.get(likeness, ())
                self._alike[likeness] = sites
                total += self._count([tensor], "saved by autograd", sites)
        return total

    def _count(self, tensors: Iterable[Tensor], purpose: str, sites: Any = ()) -> int:
        total = 0
        for tensor in tensors:
            if tensor.is_cpu != self._on_cpu or tensor.is_meta:
                continue
            with contextlib.suppress(RuntimeError):  # a sparse tensor or a wrapper has no one storage
                storage = tensor.untyped_storage()
                if storage.data_ptr() not in self._storages:
                    self._storages.add(storage.data_ptr())
                    total += storage.nbytes()
        self._by_purpose[purpose] += total
        users = [it for it in sites if self._recorder.places[it[0].co_filename] == USER]
        if users and total:
            self._by_site[users[0]] += total
        return total


def _has_graph(tensor: Tensor) -> bool:
    try:
        return tensor.grad_fn is not None
    except RuntimeError:  # a view that was made under no_grad, and has changed since
        return False
