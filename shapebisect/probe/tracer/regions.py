"""State that changes what ops do. The mode is not told of it, so it is polled."""

from __future__ import annotations

import contextlib
import re
import sys
from typing import Any, Iterator

import torch
from torch.autograd import forward_ad

from .records import Construct, Named, Statement

NO_GRAD = (Construct(Named("torch.no_grad")),)
INFERENCE = (Construct(Named("torch.inference_mode")),)
DUAL = (Construct(Named("torch.autograd.forward_ad.dual_level")),)

_grad_enabled = torch.is_grad_enabled
_any_autocast = torch._C._is_any_autocast_enabled


def current_regions() -> tuple[Construct, ...]:
    regions: tuple[Construct, ...] = DUAL if forward_ad._current_level >= 0 else ()
    if not _grad_enabled():
        regions += INFERENCE if torch.is_inference_mode_enabled() else NO_GRAD
    if _any_autocast():
        regions += tuple(
            Construct(Named("torch.autocast"), device, dtype=dtype) for device, dtype in _autocasts()
        )
    return regions


def _autocasts() -> list[tuple[str, Any]]:
    if hasattr(torch, "get_autocast_dtype"):
        devices = [device for device in ("cpu", "cuda", "mps", "xpu") if _autocasting(device)]
        return [(device, torch.get_autocast_dtype(device)) for device in devices]
    on_cpu = [("cpu", torch.get_autocast_cpu_dtype())] * torch.is_autocast_cpu_enabled()
    return [*on_cpu, *[("cuda", torch.get_autocast_gpu_dtype())] * torch.is_autocast_enabled()]


def _autocasting(device: str) -> bool:
    try:
        return bool(torch.is_autocast_enabled(device))
    except RuntimeError:  # a device that this release cannot autocast on
        return False


@contextlib.contextmanager
def reentered(regions: tuple[Construct, ...]) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        stack.enter_context(torch.enable_grad())
        for region in regions:
            if region is not DUAL[0]:
                stack.enter_context(
                    getattr(torch, region.callee.split(".")[1])(*region.args, **region.kwargs)
                )
        yield


_SWITCHES = (
    ("get_default_dtype", "set_default_dtype", torch.float32),
    ("are_deterministic_algorithms_enabled", "use_deterministic_algorithms", False),
    ("get_float32_matmul_precision", "set_float32_matmul_precision", "highest"),
    ("is_anomaly_enabled", "autograd.set_detect_anomaly", False),
    ("backends.mha.get_fastpath_enabled", "backends.mha.set_fastpath_enabled", True),
    ("backends.cuda.math_sdp_enabled", "backends.cuda.enable_math_sdp", True),
    ("backends.cuda.flash_sdp_enabled", "backends.cuda.enable_flash_sdp", True),
    ("backends.cuda.mem_efficient_sdp_enabled", "backends.cuda.enable_mem_efficient_sdp", True),
)


def switches() -> list[Any]:
    """The calls that would set torch's global switches as they stand now."""
    calls: list[Any] = []
    for getter, setter, default in _SWITCHES:
        with contextlib.suppress(AttributeError, RuntimeError):
            found: Any = torch
            for part in getter.split("."):
                found = getattr(found, part)
            if found() != default:
                calls.append(Construct(Named("torch." + setter), found()))
    for name in ("torch._dynamo.config", "torch._inductor.config"):
        with contextlib.suppress(Exception):
            lines = sys.modules[name].codegen_config().splitlines()
            calls += [Statement(line, name) for line in lines if re.fullmatch(r"[\w.]+ = [\w.]+", line)]
    return calls
