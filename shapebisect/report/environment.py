"""The environment as text, with the labels and in the order of `torch.utils.collect_env`."""

import json
from collections.abc import Callable, Iterable
from typing import Any

from shapebisect.model.environment import Environment
from shapebisect.report.environment_warnings import warnings_of
from shapebisect.report.markdown import fence, folded, printable

_UNKNOWN = "Could not collect"
_ALLOCATOR_VARIABLES = ("PYTORCH_CUDA_ALLOC_CONF", "PYTORCH_HIP_ALLOC_CONF", "PYTORCH_ALLOC_CONF")

Redact = Callable[[str], str]


def environment_text(environment: Environment, redact: Redact) -> str:
    torch, system = environment.torch, environment.system
    kernels = [f"Kernels that torch uses: {torch.cpu_capability}"] if torch.cpu_capability else []
    build = {"PyTorch commit": torch.git_version, "Is MPS available": torch.mps_available}
    # What collect_env lacks comes after all that it has, so that the familiar part stays whole.
    blocks = [
        *(_labelled(rows) for rows in _fields(environment)),
        ["CPU:", system.cpu or _UNKNOWN, *kernels],
        ["Versions of relevant libraries:", *_libraries(environment)],
        _labelled({label: value for label, value in build.items() if value is not None}),
        _titled("Environment variables:", (f"{k}={v}" for k, v in environment.variables.items())),
        _titled("Warnings:", (f"- {warning}" for warning in warnings_of(environment))),
    ]
    return redact(printable("\n\n".join("\n".join(block) for block in blocks if block)))


def environment_markdown(environment: Environment, redact: Redact) -> str:
    return folded("Environment", fence(environment_text(environment, redact), "text"))


def environment_json(environment: Environment, redact: Redact) -> str:
    def clean(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: clean(each) for key, each in value.items()}
        if isinstance(value, list):
            return [clean(each) for each in value]
        return redact(value) if isinstance(value, str) else value

    facts = environment.to_json()
    del facts["problems"]
    return json.dumps(clean({"schema": 1, **facts, "warnings": warnings_of(environment)}), indent=2)


def _fields(environment: Environment) -> list[dict[str, object]]:
    torch, system, variables = environment.torch, environment.system, environment.variables
    gpus = system.gpus or torch.devices
    no_cuda = "No CUDA" if torch.cuda_available is False and not (system.nvcc or gpus) else _UNKNOWN

    def of_torch(value: object) -> object:
        if torch.version is None:
            return "N/A"
        return _UNKNOWN if value is None else value

    allocator = {name: variables[name] for name in _ALLOCATOR_VARIABLES if variables.get(name)}
    module_loading = variables.get("CUDA_MODULE_LOADING", "") if torch.cuda_available else "N/A"
    return [
        {
            "PyTorch version": torch.version or "N/A",
            "Is debug build": of_torch(torch.debug),
            "CUDA used to build PyTorch": "N/A" if torch.hip else of_torch(str(torch.cuda)),
            "ROCM used to build PyTorch": torch.hip or "N/A",
        },
        {
            "OS": system.os,
            "GCC version": system.gcc,
            "Clang version": system.clang,
            "CMake version": system.cmake,
            "Libc version": system.libc,
        },
        {
            "Python version": system.python,
            "Python platform": system.platform,
            "Is CUDA available": of_torch(torch.cuda_available),
            "CUDA runtime version": system.nvcc or no_cuda,
            "CUDA_MODULE_LOADING set to": module_loading,
            "GPU models and configuration": f"\n{gpus}\n" if gpus and "\n" in gpus else gpus or no_cuda,
            "Nvidia driver version": system.driver or no_cuda,
            "cuDNN version": torch.cudnn or no_cuda,
            "Is XPU available": of_torch(torch.xpu_available),
            "HIP runtime version": torch.hip_runtime or "N/A",
            "MIOpen runtime version": torch.miopen or "N/A",
            "Is XNNPACK available": of_torch(torch.xnnpack_available),
            "Caching allocator config": allocator or "N/A",
        },
    ]


def _libraries(environment: Environment) -> list[str]:
    packages = sorted(environment.packages, key=lambda package: package.name.lower())
    pip = [f"{package.name}=={package.version}" for package in packages] or ["No relevant packages"]
    conda = [_UNKNOWN] if environment.conda is None else environment.conda or ["No relevant packages"]
    return [f"[pip3] {row}" for row in pip] + [f"[conda] {row}" for row in conda]


def _labelled(rows: dict[str, object]) -> list[str]:
    return [f"{label}: {_UNKNOWN if value is None else value}" for label, value in rows.items()]


def _titled(title: str, rows: Iterable[str]) -> list[str]:
    lines = list(rows)
    return [title, *lines] if lines else []
