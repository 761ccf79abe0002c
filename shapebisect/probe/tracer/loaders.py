"""Notes where each DataLoader was built, and which items each of its batches holds."""

from __future__ import annotations

import contextlib
import dis
import inspect
import sys
from collections import deque
from types import FrameType
from typing import Any

import torch
from torch.utils.data import DataLoader, Subset, TensorDataset, dataloader, get_worker_info
from torch.utils.data._utils import collate, fetch

from ..places import USER
from .patches import Patches
from .recorder import Recorder
from .records import Construct, Named, Notes
from .tensors import tensors_in

MOST_FIELDS = 12


class Batch:
    def __init__(self, loader: dict[str, Any], number: int, indices: Any) -> None:
        self.loader, self.number, self.indices = loader, number, indices


def _unwrapped(dataset: Any, indices: Any) -> tuple[Any, list[int] | None]:
    """The dataset under any subsets, and the indices as it counts them."""
    known = isinstance(indices, list) and all(type(index) is int for index in indices[:1])
    while isinstance(dataset, Subset):
        indices = [int(dataset.indices[index]) for index in indices] if known else None
        dataset = dataset.dataset
    return dataset, indices if known else None


def item_forms(frames: list[tuple[FrameType, int]]) -> list[str]:
    """What each item of the batch is made of, if it was their collation that failed."""
    fetches = [frame for frame, _ in frames if frame.f_globals is vars(fetch)]
    items = fetches[-1].f_locals.get("data") if fetches else None
    return [_form(item) for item in items] if isinstance(items, list) else []


def _form(item: Any, depth: int = 0) -> str:
    if depth < 2 and isinstance(item, dict) and len(item) <= MOST_FIELDS:
        return "{" + ", ".join(sorted(f"{key!r}: {_form(it, depth + 1)}" for key, it in item.items())) + "}"
    if not depth and isinstance(item, (tuple, list)) and len(item) <= MOST_FIELDS:
        return "(" + ", ".join(_form(it, depth + 1) for it in item) + ")"
    return "None" if item is None else type(item).__name__


class Loaders:
    def __init__(self, recorder: Recorder, patches: Patches, session: Any) -> None:
        self.recorder = recorder
        self.session = session
        self.fetching: Batch | None = None
        self._loaders = Notes()
        self._iterators = Notes()
        self._by_dataset: dict[int, dict[str, Any]] = {}
        self._armed = False
        iterator = dataloader._BaseDataLoaderIter
        patches.replace(DataLoader, "__init__", self._building)
        patches.replace(iterator, "__init__", self._iterating)
        patches.replace(iterator, "_next_index", self._sampling)
        patches.replace(iterator, "__next__", self._yielding)
        patches.replace(fetch._MapDatasetFetcher, "fetch", self._fetching)
        self._collate = collate.default_collate_fn_map[torch.Tensor]
        collate.default_collate_fn_map[torch.Tensor] = self._collating

    def _building(self, initialise: Any) -> Any:
        def __init__(loader: Any, *args: Any, **kwargs: Any) -> None:
            initialise(loader, *args, **kwargs)
            sites = self.recorder.sites(sys._getframe(1))
            earlier = self._by_dataset.get(id(loader.dataset))
            # A framework builds the user's loader again, but the line to change is still the user's.
            if earlier and not (sites and self.session.places[sites[0][0].co_filename] == USER):
                sites = earlier["sites"]
            batches = loader if loader.batch_sampler is None else loader.batch_sampler
            facts = {
                "sites": sites,
                "length": None,
                "batch_size": getattr(batches, "batch_size", None),
                "drop_last": bool(getattr(batches, "drop_last", False)),
                "item_site": self._item_site(_unwrapped(loader.dataset, None)[0]),
            }
            with contextlib.suppress(Exception):
                facts["length"] = len(loader.dataset)
            self._loaders.put(loader, facts)
            self._by_dataset[id(loader.dataset)] = facts

        return __init__

    def _item_site(self, dataset: Any) -> list[Any]:
        """The last line of the dataset's `__getitem__`, where it hands an item over."""
        code = getattr(inspect.unwrap(getattr(type(dataset), "__getitem__", len)), "__code__", None)
        if code is None:
            return []
        return [(code, max(dis.findlinestarts(code), key=lambda start: start[1] or 0)[0])]

    def _iterating(self, initialise: Any) -> Any:
        def __init__(iterator: Any, loader: Any) -> None:
            self._iterators.put(iterator, (self._loaders.get(loader), deque(maxlen=4096)))
            initialise(iterator, loader)

        return __init__

    def _progress(self, iterator: Any) -> Any:
        """Its loader and the batches that it has sampled; nothing, if it is older than the recording."""
        return self._iterators.get(iterator) or (None, deque())

    def _sampling(self, next_index: Any) -> Any:
        def _next_index(iterator: Any) -> Any:
            indices = next_index(iterator)
            self._progress(iterator)[1].append(indices)
            return indices

        return _next_index

    def _yielding(self, advance: Any) -> Any:
        def __next__(iterator: Any) -> Any:
            data = advance(iterator)
            facts, sampled = self._progress(iterator)
            if facts is not None and self.recorder.is_on():
                with self.recorder.switched(False):
                    # Workers run ahead, so this batch is the oldest that was sampled and not yet yielded.
                    for _ in range(len(sampled) - _outstanding(iterator) - 1):
                        sampled.popleft()
                    indices = sampled.popleft() if sampled and getattr(iterator, "_in_order", True) else None
                    batch = Batch(facts, iterator._num_yielded, _unwrapped(iterator._dataset, indices)[1])
                    sites = self.recorder.sites(sys._getframe(1))
                    for tensor in tensors_in(data):
                        value = self.recorder.tensors.value_of(tensor)
                        value.batch, value.sites = batch, value.sites or sites
            return data

        return __next__

    def _fetching(self, get: Any) -> Any:
        def fetching(fetcher: Any, indices: Any) -> Any:
            if not self._armed and get_worker_info() is not None:
                self._armed = True
                self.session.watch_for_crashes()  # a worker has just set handlers of its own
            facts = self._by_dataset.get(id(fetcher.dataset), {})
            dataset, items = _unwrapped(fetcher.dataset, indices)
            self.fetching = Batch(facts, 0, items)
            # Rows of tensors have no history to tell, and recording each would cost more than fetching it.
            is_dull = type(dataset) is TensorDataset and fetcher.collate_fn is collate.default_collate
            with self.recorder.switched(self.recorder.is_on() and not is_dull):
                data = get(fetcher, indices)
            self.fetching = None
            return data

        return fetching

    def _collating(self, batch: Any, **kwargs: Any) -> Any:
        """Default collation takes another path in a worker, and fails with another message there."""
        if get_worker_info() is None or not self.recorder.is_on():
            return self._collate(batch, **kwargs)
        with self.recorder.switched(False):
            items = self.recorder.tensors.freeze(list(batch))
            loader = Construct(
                Named("torch.utils.data.DataLoader"), items, batch_size=len(batch), num_workers=1
            )
            return self.recorder.run(
                self._collate, "call", Named("builtins.list"), (batch,), kwargs, ((loader,), {})
            )


def _outstanding(iterator: Any) -> int:
    return int(getattr(iterator, "_send_idx", 0) - getattr(iterator, "_rcvd_idx", 0))
