"""Notes where each DataLoader was built, and which items each of its batches holds."""

from __future__ import annotations

import contextlib
import dis
import inspect
from collections import deque
from dataclasses import dataclass, field
from types import FrameType
from typing import TYPE_CHECKING, Any, Callable, NamedTuple

import torch
from torch.utils.data import BatchSampler, DataLoader, Subset, TensorDataset, dataloader, get_worker_info
from torch.utils.data._utils import collate, fetch

from ..passive import UsersCode, attributes, without_users_code
from ..places import USER
from .patches import Patches
from .recorder import Recorder
from .records import Construct, Named, Notes
from .tensors import tensors_in

if TYPE_CHECKING:
    from ..frames import Frames
    from ..places import Site
    from .records import Call

MOST_FIELDS, MOST_SAMPLED_AHEAD = 12, 4096


@dataclass
class Loader:
    sites: list[Site] = field(default_factory=list)
    item_site: list[Site] = field(default_factory=list)
    length: int | None = None
    batch_size: int | None = None
    drop_last: bool = False


class Batch(NamedTuple):
    loader: Loader
    number: int
    indices: list[int] | None


def _unwrapped(dataset: object, indices: Any) -> tuple[object, list[int] | None]:
    """The dataset under any subsets, and the indices as it counts them."""
    if type(indices) is not list or not indices or type(indices[0]) is not int:
        indices = None
    while type(dataset) is Subset:
        chosen, dataset = vars(dataset)["indices"], vars(dataset)["dataset"]
        is_plain = type(chosen).__module__ in ("builtins", "numpy", "torch")
        if indices and is_plain and type(chosen[indices[0]]).__name__.startswith(("int", "Tensor")):
            indices = [int(chosen[index]) for index in indices]
        else:
            indices = None
    return dataset, indices


def _item_site(dataset: object) -> list[Site]:
    """The last line of the dataset's `__getitem__`, where it hands an item over."""
    code = getattr(inspect.unwrap(getattr(type(dataset), "__getitem__", len)), "__code__", None)
    if code is None:
        return []
    return [(code, max(dis.findlinestarts(code), key=lambda start: start[1] or 0)[0])]


def item_forms(frames: Frames) -> list[str]:
    """What each item of the batch is made of, if it was their collation that failed."""
    fetches = [frame for frame, _ in frames if frame.f_globals is vars(fetch)]
    items = fetches[-1].f_locals.get("data") if fetches else None
    return [_form(item) for item in items] if isinstance(items, list) else []


def _form(item: Any, depth: int = 0) -> str:
    if depth < 2 and issubclass(type(item), dict) and dict.__len__(item) <= MOST_FIELDS:
        return (
            "{" + ", ".join(sorted(f"{key!r}: {_form(it, depth + 1)}" for key, it in dict.items(item))) + "}"
        )
    if not depth and type(item) in (tuple, list) and len(item) <= MOST_FIELDS:
        return "(" + ", ".join(_form(it, depth + 1) for it in item) + ")"
    return "None" if item is None else type(item).__name__


class Loaders:
    def __init__(self, recorder: Recorder, patches: Patches, on_worker_start: Callable[[], None]) -> None:
        self.recorder = recorder
        self.fetching: Batch | None = None
        self._on_worker_start = on_worker_start
        self._loaders = Notes()
        self._iterators = Notes()
        self._by_dataset: dict[int, Loader] = {}
        self._is_worker = False
        iterator = dataloader._BaseDataLoaderIter
        patches.on_construction("python.data_loader", self._built)
        patches.replace(iterator, "__init__", self._iterating)
        patches.replace(iterator, "_next_index", self._sampling)
        patches.replace(iterator, "__next__", self._yielding)
        patches.replace(fetch._MapDatasetFetcher, "fetch", self._fetching)
        self._collate = collate.default_collate_fn_map[torch.Tensor]
        collate.default_collate_fn_map[torch.Tensor] = self._collating

    def _built(self, loader: DataLoader, frame: FrameType) -> None:
        places, dataset = self.recorder.places, frame.f_locals["dataset"]
        sites, earlier = places.sites(frame), self._by_dataset.get(id(dataset))
        # A framework builds the user's loader again, but the line to change is still the user's.
        if earlier and not (sites and places[sites[0][0].co_filename] == USER):
            sites = earlier.sites
        facts = self._by_dataset[id(dataset)] = Loader(sites, _item_site(_unwrapped(dataset, None)[0]))
        self._loaders.put(loader, facts)
        with contextlib.suppress(Exception, UsersCode), without_users_code(places):
            facts.length = len(dataset)

    def _iterating(self, initialise: Call) -> Call:
        def iterating(iterator: object, /, *args: Any, **kwargs: Any) -> None:
            self.recorder.guard(self._started, iterator, args[0] if args else kwargs.get("loader"))
            initialise(iterator, *args, **kwargs)

        return iterating

    def _started(self, iterator: object, loader: DataLoader) -> None:
        facts: Loader | None = self._loaders.get(loader)
        if facts is not None:
            batches = attributes(loader).get("batch_sampler")
            settings = attributes(loader if batches is None else batches)
            size = settings.get("batch_size")
            facts.batch_size, facts.drop_last = (
                size if type(size) is int else None,
                settings.get("drop_last") is True,
            )
            self._iterators.put(iterator, (facts, deque(maxlen=MOST_SAMPLED_AHEAD)))

    def _sampling(self, next_index: Call) -> Call:
        def sampling(*args: Any) -> Any:
            indices = next_index(*args)
            progress = self._iterators.get(args[0])
            if progress is not None:
                progress[1].append(indices)
            return indices

        return sampling

    def _yielding(self, advance: Call) -> Call:
        def yielding(*args: Any) -> Any:
            data = advance(*args)
            if self.recorder.is_on():
                self.recorder.guard(self._yielded, args[0], data)
            return data

        return yielding

    def _yielded(self, iterator: Any, data: object) -> None:
        progress = self._iterators.get(iterator)
        if progress is None:  # it is older than the recording
            return
        facts, sampled = progress
        # Workers run ahead, so this batch is the oldest that was sampled and not yet yielded.
        for _ in range(len(sampled) - _outstanding(iterator) - 1):
            sampled.popleft()
        indices = sampled.popleft() if sampled and getattr(iterator, "_in_order", True) else None
        batch = Batch(facts, iterator._num_yielded, _unwrapped(iterator._dataset, indices)[1])
        # The user's `__len__` is not ours to call. A short batch is the last, and so tells the length.
        is_short = type(indices) is list and len(indices) < (facts.batch_size or 0)
        if facts.length is None and is_short and isinstance(iterator._index_sampler, BatchSampler):
            facts.length = (batch.number - 1) * facts.batch_size + len(indices)  # type: ignore[arg-type]
        sites = self.recorder.sites()
        for tensor in tensors_in(data):
            value = self.recorder.tensors.value_of(tensor)
            value.batch, value.sites = batch, value.sites or sites

    def _fetching(self, get: Call) -> Call:
        def fetching(*args: Any) -> Any:
            is_dull = self.recorder.guard(self._before_fetch, *args)
            with self.recorder.switched(self.recorder.is_on() and not is_dull):
                data = get(*args)
            self.fetching = None
            return data

        return fetching

    def _before_fetch(self, fetcher: Any, indices: object) -> bool:
        """Whether the batch is rows of tensors, which have no history and are not worth recording."""
        if not self._is_worker and get_worker_info() is not None:
            self._is_worker = True
            self._on_worker_start()
        dataset, items = _unwrapped(fetcher.dataset, indices)
        self.fetching = Batch(self._by_dataset.get(id(fetcher.dataset)) or Loader(), 0, items)
        return type(dataset) is TensorDataset and fetcher.collate_fn is collate.default_collate

    def _collating(self, *args: Any, **kwargs: Any) -> Any:
        """Default collation takes another path in a worker, and fails with another message there."""
        if get_worker_info() is None or not args or not self.recorder.is_recording():
            return self._collate(*args, **kwargs)
        items = self.recorder.guard(self.recorder.tensors.freeze, list(args[0]))
        loader = Construct(
            Named("torch.utils.data.DataLoader"), items, batch_size=len(args[0]), num_workers=1
        )
        return self.recorder.run_whole(
            self._collate, "call", Named("builtins.list"), args, kwargs, ((loader,), {})
        )


def _outstanding(iterator: Any) -> int:
    return int(getattr(iterator, "_send_idx", 0) - getattr(iterator, "_rcvd_idx", 0))
