"""What torch says of itself."""

from __future__ import annotations

import ast
import contextlib
import faulthandler
import importlib.util
import json
import os
import re
import sys
from typing import Any, Callable

NOT_INSTALLED = "torch is not installed"


def torch_facts(torch: Any, ask_devices: bool = False) -> dict[str, Any]:
    """The fields of `TorchBuild` that this torch answers.

    Even `cuda.is_available()` starts the driver, which spoils it for forked children. So a device is
    asked only on `ask_devices`, or when the program has started it itself.
    """

    def available(module: Any, built: object) -> bool | None:
        if not built:
            return False
        return bool(module.is_available()) if ask_devices or module.is_initialized() else None

    def build(name: str) -> Any:
        return getattr(torch.version, name, None)

    def in_config(label: str) -> str | None:
        found = build("hip") and re.search(label + r" (\S+)", torch._C._show_config())
        return found.group(1) if found else None

    questions: dict[str, Callable[[], object]] = {
        "version": lambda: str(torch.__version__),
        "git_version": lambda: build("git_version"),
        "debug": lambda: build("debug"),
        "cuda": lambda: build("cuda"),
        "hip": lambda: build("hip"),
        "xpu": lambda: build("xpu"),
        "cuda_available": lambda: available(torch.cuda, build("cuda") or build("hip")),
        "xpu_available": lambda: available(getattr(torch, "xpu", None), build("xpu")),
        "mps_available": lambda: torch.backends.mps.is_available() if sys.platform == "darwin" else None,
        "xnnpack_available": lambda: bool(torch._C._is_xnnpack_enabled()),
        "cudnn": lambda: _cudnn(torch) if build("cuda") else None,
        "hip_runtime": lambda: in_config("HIP Runtime"),
        "miopen": lambda: in_config("MIOpen"),
        "devices": lambda: _devices(torch, ask_devices),
        "cpu_capability": lambda: torch._C._get_cpu_capability(),
    }
    facts = {}
    for name, ask in questions.items():
        # Each is missing from some release, and a broken driver can raise anything.
        with contextlib.suppress(Exception):
            answer = ask()
            if answer is not None:
                facts[name] = answer if isinstance(answer, bool) else str(answer)
    return facts


def _cudnn(torch: Any) -> str:
    # `backends.cudnn.version()` may initialise CUDA, to check the device's capability.
    if hasattr(torch._C, "_cudnn"):
        return ".".join(map(str, torch._C._cudnn.getRuntimeVersion()))
    return str(torch._C._cudnn_version())


def _devices(torch: Any, ask_devices: bool) -> str | None:
    """The GPUs that nvidia-smi cannot name."""
    for module, built in (("cuda", "hip"), ("xpu", "xpu")):
        gpus = getattr(torch, module, None)
        if gpus and getattr(torch.version, built, None) and (ask_devices or gpus.is_initialized()):
            return (
                "\n".join(f"GPU {n}: {gpus.get_device_name(n)}" for n in range(gpus.device_count())) or None
            )
    return None


def torch_folder() -> str | None:
    try:
        spec = importlib.util.find_spec("torch")
    except (ImportError, ValueError):
        return None
    # An uninstall can leave an empty folder behind, which imports as a namespace.
    return os.path.dirname(spec.origin) if spec and spec.origin and spec.has_location else None


def facts_on_disk() -> dict[str, Any]:
    """What torch/version.py says. It is parsed, since running it takes `import torch`."""
    folder = torch_folder()
    facts: dict[str, Any] = {}
    if folder is None:
        return facts
    try:
        with open(os.path.join(folder, "version.py"), encoding="utf-8") as file:
            assignments = re.findall(r"^(\w+)(?::[^=\n]*)? *= *(.+)$", file.read(), re.M)
    except (OSError, ValueError):
        return facts
    for name, text in assignments:
        if name in ("__version__", "git_version", "debug", "cuda", "hip", "xpu"):
            with contextlib.suppress(ValueError, SyntaxError):
                facts[name.strip("_")] = ast.literal_eval(text)
    if not facts.get("cuda") and not facts.get("hip"):
        facts["cuda_available"] = False
    if not facts.get("xpu"):
        facts["xpu_available"] = False
    return facts


def main(args: list[str]) -> None:
    """Import torch and write its facts, or why it cannot be imported, to the file `args[0]`."""
    faulthandler.enable()
    if sys.platform != "win32":
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    if torch_folder() is None:
        _write(args[0], {})
        return
    try:
        import torch
    except BaseException as error:
        _write(args[0], {"error": f"{type(error).__name__}: {error}"})
    else:
        # Twice, so that a driver that hangs or crashes does not cost what is already known.
        _write(args[0], {"facts": torch_facts(torch), "unfinished": True})
        _write(args[0], {"facts": torch_facts(torch, ask_devices=True)})
    os._exit(0)  # Tearing torch down takes half as long as importing it.


def _write(path: str, answer: dict[str, Any]) -> None:
    with open(path, "w", encoding="utf-8") as file:
        json.dump(answer, file)
