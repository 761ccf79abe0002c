"""Alignment ops for speech models."""
import ctypes
from pathlib import Path

import torch

_kernel = ctypes.CDLL(str(Path(__file__).with_name("kernel.so")))
_kernel.fill_owners.argtypes = [ctypes.c_void_p, ctypes.c_int64] * 2


def _owners(durations):
    durations = durations.long().contiguous()
    out = torch.empty(max(int(durations.sum()), 0), dtype=torch.long)
    _kernel.fill_owners(durations.data_ptr(), durations.numel(), out.data_ptr(), out.numel())
    return out


_library = torch.library.Library("framewise", "DEF")
_library.define("owners(Tensor durations) -> Tensor")
_library.impl("owners", _owners, "CPU")


def owners(durations):
    """For each frame, the index of the token that it belongs to."""
    return torch.ops.framewise.owners(durations)
