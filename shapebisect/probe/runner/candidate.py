"""Runs one candidate in this process, as `python repro.py` would, and writes down how it ended."""

from __future__ import annotations

import contextlib
import faulthandler
import json
import os
import sys
import tempfile
import time
import traceback
from types import ModuleType
from typing import Any

import torch

from .confine import confine

_LONGEST_MESSAGE = 100_000


def run(job: dict[str, Any]) -> dict[str, Any]:
    """The result also goes to a file, beside the stacks that faulthandler leaves when there is none."""
    with open(job["result"], "w") as results, open(job["stacks"], "w") as stacks:
        os.chdir(job["folder"])
        if job["confined"]:
            os.environ["TMPDIR"] = tempfile.tempdir = job["folder"]
        if job["writable"]:
            confine(job["writable"], job["network"])
        _reseed()
        known, process = set(sys.modules), os.getpid()
        faulthandler.enable(stacks)
        faulthandler.dump_traceback_later(job["timeout"], exit=True, file=stacks)
        result = _execute(os.path.join(job["folder"], "repro.py"))
        if os.getpid() != process:  # The candidate forked, and this is its child.
            os._exit(0)
        faulthandler.cancel_dump_traceback_later()
        faulthandler.disable()
        result["imported"] = [name for name in list(sys.modules) if name not in known]
        results.write(json.dumps(result))
    return result


def _reseed() -> None:
    """Forks share their parent's random state, which would make a flaky candidate look sure."""
    torch.default_generator.manual_seed(int.from_bytes(os.urandom(7), "little"))
    if "numpy.random" in sys.modules:
        sys.modules["numpy.random"].seed(int.from_bytes(os.urandom(4), "little"))


def _execute(path: str) -> dict[str, Any]:
    module = sys.modules["__main__"] = ModuleType("__main__")
    module.__file__ = path
    sys.argv = ["repro.py"]
    sys.path.insert(0, os.path.dirname(path))
    result: dict[str, Any] = {"status": "passed"}
    start = time.monotonic()
    try:
        with open(path, "rb") as file:
            code = compile(file.read(), path, "exec", dont_inherit=True)
        exec(code, vars(module))
    except SystemExit as stop:
        if stop.code:
            result = {"status": "exited", "error": str(stop.code if isinstance(stop.code, int) else 1)}
    except BaseException as error:
        result = _describe(error)
    result["seconds"] = time.monotonic() - start
    result["tensors"] = _tensors(vars(module))
    return result


def _describe(error: BaseException) -> dict[str, Any]:
    try:
        message = str(error)[:_LONGEST_MESSAGE]
    except Exception:
        message = "<exception str() failed>"
    # Without their source lines, which take longer to look up than most candidates take to run.
    frames = [
        f'  File "{frame.f_code.co_filename}", line {line}, in {frame.f_code.co_name}\n'
        for frame, line in traceback.walk_tb(error.__traceback__)
    ]
    name = type(error).__name__
    text = f"Traceback (most recent call last):\n{''.join(frames[1:])}{name}: {message}\n"
    return {"status": "raised", "error": name, "message": message, "traceback": text}


def _tensors(variables: dict[str, Any]) -> dict[str, Any]:
    seen = {}
    for name, value in list(variables.items()):
        if issubclass(type(value), torch.Tensor):
            with contextlib.suppress(Exception):  # Nested and lazy tensors have no shape.
                stride = value.stride() if value.layout == torch.strided else ()
                dtype = str(value.dtype).split(".")[-1]
                seen[name] = [list(map(int, value.shape)), list(map(int, stride)), dtype, value.requires_grad]
    return seen
