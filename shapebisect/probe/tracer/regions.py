"""Context managers that change what ops do. The mode is not told of them, so they are polled."""

from __future__ import annotations

import contextlib
from typing import Any, Iterator

import torch
from torch import nn
from torch.autograd import forward_ad

from .records import Construct, Named

NO_GRAD = (Construct(Named("torch.no_grad")),)
INFERENCE = (Construct(Named("torch.inference_mode")),)
DUAL = (Construct(Named("torch.autograd.forward_ad.dual_level")),)
SDPA_KERNEL = Named("torch.nn.attention.sdpa_kernel")

_ATTENTION_KERNELS = {
    "FLASH_ATTENTION": "flash_sdp_enabled",
    "EFFICIENT_ATTENTION": "mem_efficient_sdp_enabled",
    "MATH": "math_sdp_enabled",
    "CUDNN_ATTENTION": "cudnn_sdp_enabled",
}
_ATTENDING_LAYERS = tuple(
    it for name, it in vars(nn).items() if name.startswith(("Multihead", "Transformer"))
)
_attention = nn.functional.scaled_dot_product_attention
_grad_enabled = torch.is_grad_enabled
_any_autocast = torch._C._is_any_autocast_enabled


def _can_autocast(device: str) -> bool:
    try:
        torch.is_autocast_enabled(device)
    except (RuntimeError, TypeError):  # this release does not know the device, or takes none
        return False
    return True


_AUTOCAST_DEVICES = [device for device in ("cpu", "cuda", "mps", "xpu") if _can_autocast(device)]
_MPS_AUTOCASTS = "mps" in _AUTOCAST_DEVICES


def is_autocasting() -> bool:
    # "Any" leaves out MPS.
    return bool(_any_autocast() or (_MPS_AUTOCASTS and torch.is_autocast_enabled("mps")))


def current_regions() -> tuple[Construct, ...]:
    regions: tuple[Construct, ...] = DUAL if forward_ad._current_level >= 0 else ()
    if not _grad_enabled():
        regions += INFERENCE if torch.is_inference_mode_enabled() else NO_GRAD
    if is_autocasting():
        for device, dtype in _autocasts():
            regions += (Construct(Named("torch.autocast"), device, dtype=dtype),)
    return regions


def _autocasts() -> Iterator[tuple[str, Any]]:
    for device in _AUTOCAST_DEVICES:
        if torch.is_autocast_enabled(device):
            yield device, torch.get_autocast_dtype(device)
    if not _AUTOCAST_DEVICES and torch.is_autocast_cpu_enabled():
        yield "cpu", torch.get_autocast_cpu_dtype()
    if not _AUTOCAST_DEVICES and torch.is_autocast_enabled():
        yield "cuda", torch.get_autocast_gpu_dtype()


def _attention_kernels() -> dict[str, bool]:
    flags = vars(torch.backends.cuda)
    return {kernel: flags[flag]() for kernel, flag in _ATTENTION_KERNELS.items() if flag in flags}


def kernel_choice(callee: object) -> tuple[Construct, ...]:
    """For an op that attends: the kernels that it may use, if some are ruled out."""
    if callee is not _attention and type(callee) not in _ATTENDING_LAYERS:
        return ()
    kernels = _attention_kernels()
    # cuDNN's is off by default in some releases.
    if all(on or kernel == "CUDNN_ATTENTION" for kernel, on in kernels.items()):
        return ()
    allowed = [Named(f"torch.nn.attention.SDPBackend.{kernel}") for kernel, on in kernels.items() if on]
    return (Construct(SDPA_KERNEL, allowed[0] if len(allowed) == 1 else allowed),)


@contextlib.contextmanager
def reentered(regions: tuple[Construct, ...]) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        stack.enter_context(torch.enable_grad())
        for region in regions:
            if region is not DUAL[0] and region.callee != SDPA_KERNEL:
                manager = getattr(torch, region.callee.split(".")[1])
                stack.enter_context(manager(*region.args, **region.kwargs))
        yield
