"""Copies small tensors to the host without making a device wait, so that they outlive its failure."""

from __future__ import annotations

from collections import deque

import torch
from torch import Tensor
from torch._C import _DisableTorchDispatch

from .records import TracedValue

SMALL = 4096
"""Integer tensors up to this many elements are kept whole: indices and lengths are structure."""
MOST_FROM_A_DEVICE, MOST_PINNED_BYTES = 1 << 18, 1 << 26
"""After an asynchronous error nothing can be read from the device, so a whole batch of tokens is kept."""
SLAB_BYTES, ALIGNMENT = 1 << 21, 16


def is_capturing() -> bool:
    """Whatever is launched while a CUDA graph is captured becomes part of it, and a read is an error."""
    return bool(torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing())


class Copies:
    def __init__(self) -> None:
        self._slab: Tensor | None = None
        self._used = 0
        self._pinned: deque[tuple[TracedValue, int]] = deque()
        self._pinned_bytes = 0

    def keep(self, value: TracedValue, tensor: Tensor) -> None:
        from_cuda = tensor.is_cuda and tensor.layout is torch.strided
        most = MOST_FROM_A_DEVICE if from_cuda and tensor.dtype is not torch.bool else SMALL
        if tensor.numel() > most or tensor.is_meta or (from_cuda and is_capturing()):
            return
        with _DisableTorchDispatch():  # or `make_fx` and selective checkpoints would take it for the user's
            if from_cuda and not torch._C._are_functorch_transforms_active():
                self.keep_on_host(value, tensor.detach())
            else:
                value.kept = tensor.detach().clone()

    def keep_on_host(self, value: TracedValue, tensor: Tensor) -> None:
        """A copy that a failed kernel came before never arrives, and reads as zeros: a harmless index."""
        size = tensor.numel() * tensor.element_size()
        room = -(-size // ALIGNMENT) * ALIGNMENT
        with torch.inference_mode(False):
            # Pinning is slow and stalls the device, so it is done for many copies at once.
            if self._slab is None or self._used + room > SLAB_BYTES:
                self._slab = torch.zeros(
                    SLAB_BYTES, dtype=torch.uint8, device="cpu", pin_memory=tensor.is_cuda
                )
                self._used = 0
            copy = self._slab[self._used : self._used + size].view(tensor.dtype).view(tensor.shape)
            self._used += room
            value.kept = copy.copy_(tensor, non_blocking=True)
        self._pinned.append((value, room + ALIGNMENT * 64))
        self._pinned_bytes += self._pinned[-1][1]
        while self._pinned_bytes > MOST_PINNED_BYTES:
            oldest, freed = self._pinned.popleft()
            oldest.kept = None
            self._pinned_bytes -= freed
