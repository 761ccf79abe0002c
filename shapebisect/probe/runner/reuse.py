"""Runs candidates one after another in this process, where there is no safe fork."""

from __future__ import annotations

import contextlib
import linecache
import multiprocessing
import os
import sys
import tempfile
import threading
import warnings
from operator import attrgetter
from typing import Any, Callable, Iterator

import torch

from . import candidate

# Each is read and set by a pair of functions of torch._C; a release that lacks one is not asked for it.
_SWITCHES = [
    ("is_grad_enabled", "_set_grad_enabled"),
    ("is_grad_enabled", "set_grad_enabled"),
    ("is_anomaly_enabled", "set_anomaly_enabled"),
    ("is_autocast_enabled", "set_autocast_enabled"),
    ("get_default_dtype", "_set_default_dtype"),
    ("get_num_threads", "set_num_threads"),
]
_SWITCHES += [
    ("_get_" + name, "_set_" + name)
    for name in (
        "deterministic_algorithms",
        "float32_matmul_precision",
        "mkldnn_enabled",
        "cudnn_enabled",
        "cudnn_benchmark",
        "cudnn_deterministic",
        "cudnn_allow_tf32",
    )
]
_SWITCHES += [(f"_get_{name}_sdp_enabled", f"_set_sdp_use_{name}") for name in ("flash", "math")]
_SWITCHES += [("_get_mem_efficient_sdp_enabled", "_set_sdp_use_mem_efficient")]


class Reuse:
    def __init__(self) -> None:
        self.spoiled = False

    def run(self, jobs: list[dict[str, Any]]) -> list[int | None]:
        for job in jobs:
            threads = threading.active_count()
            with warnings.catch_warnings(), _python_restored(job["folder"]), _torch_restored():
                candidate.run(job)
            started = threading.active_count() > threads or bool(multiprocessing.active_children())
            self.spoiled = self.spoiled or started or _spoiled()
        return [0] * len(jobs)


@contextlib.contextmanager
def _python_restored(folder: str) -> Iterator[None]:
    path, environment, home, temporary = list(sys.path), dict(os.environ), os.getcwd(), tempfile.tempdir
    streams, modules = (sys.stdin, sys.stdout, sys.stderr), set(sys.modules)
    yield
    sys.path[:], tempfile.tempdir = path, temporary
    sys.stdin, sys.stdout, sys.stderr = streams
    if os.environ != environment:
        os.environ.clear()
        os.environ.update(environment)
    os.chdir(home)
    for name in set(sys.modules) - modules:
        if str(getattr(sys.modules[name], "__dict__", {}).get("__file__")).startswith(folder):
            del sys.modules[name]
    linecache.cache.pop(os.path.join(folder, "repro.py"), None)


@contextlib.contextmanager
def _torch_restored() -> Iterator[None]:
    switches: list[tuple[Callable[[], Any], Callable[[Any], Any], Any]] = []
    for reader, writer in _SWITCHES:
        with contextlib.suppress(AttributeError, RuntimeError):
            read, write = attrgetter(reader, writer)(torch._C)
            switches.append((read, write, read()))
    yield
    for read, write, value in switches:
        with contextlib.suppress(RuntimeError):
            if read() != value:
                write(value)
    with contextlib.suppress(AttributeError):
        torch.set_default_device(None)
    with contextlib.suppress(AttributeError):
        torch.backends.mha.set_fastpath_enabled(True)
    if "torch._dynamo" in sys.modules:
        torch._dynamo.reset()


def _spoiled() -> bool:
    """Whether a candidate left something behind that only a new process is rid of."""
    for asks in ("is_inference_mode_enabled", "_len_torch_function_stack", "_len_torch_dispatch_stack"):
        if getattr(torch._C, asks, bool)():
            return True
    if any(hooks for name, hooks in vars(torch.nn.modules.module).items() if name.startswith("_global_")):
        return True
    if getattr(torch.distributed, "is_initialized", bool)():
        return True
    try:
        if getattr(torch.cuda, "_initialized", False):
            torch.cuda.synchronize()  # After a device-side assert, every call fails.
    except RuntimeError:
        return True
    return False
