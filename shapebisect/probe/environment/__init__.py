"""Describes this interpreter and machine as JSON, without importing torch or calling pip."""

from __future__ import annotations

import json
import os
from typing import Any, Mapping

from . import packages, system, torch_build

# Only known names are read: any other variable may hold a secret.
_SHOWN = """
    ATEN_CPU_CAPABILITY CUBLAS_WORKSPACE_CONFIG CUDA_DEVICE_MAX_CONNECTIONS CUDA_DEVICE_ORDER
    CUDA_LAUNCH_BLOCKING CUDA_MODULE_LOADING CUDA_VISIBLE_DEVICES DNNL_MAX_CPU_ISA HIP_VISIBLE_DEVICES
    HSA_OVERRIDE_GFX_VERSION KMP_DUPLICATE_LIB_OK MKL_CBWR MKL_NUM_THREADS MKL_THREADING_LAYER NCCL_DEBUG
    NCCL_IB_DISABLE NCCL_P2P_DISABLE NVIDIA_TF32_OVERRIDE OMP_NUM_THREADS ONEDNN_DEFAULT_FPMATH_MODE
    ONEDNN_MAX_CPU_ISA OPENBLAS_NUM_THREADS PYTHONHASHSEED PYTHONOPTIMIZE PYTORCH_ALLOC_CONF
    PYTORCH_CUDA_ALLOC_CONF PYTORCH_ENABLE_MPS_FALLBACK PYTORCH_HIP_ALLOC_CONF PYTORCH_JIT
    PYTORCH_MPS_FAST_MATH PYTORCH_MPS_HIGH_WATERMARK_RATIO PYTORCH_NO_CUDA_MEMORY_CACHING
    PYTORCH_TUNABLEOP_ENABLED ROCR_VISIBLE_DEVICES TOKENIZERS_PARALLELISM TORCHDYNAMO_CAPTURE_SCALAR_OUTPUTS
    TORCHDYNAMO_DISABLE TORCHDYNAMO_SUPPRESS_ERRORS TORCHINDUCTOR_CPP_WRAPPER
    TORCHINDUCTOR_FORCE_DISABLE_CACHES TORCHINDUCTOR_FREEZING TORCHINDUCTOR_MAX_AUTOTUNE
    TORCH_ALLOW_TF32_CUBLAS_OVERRIDE TORCH_BLAS_PREFER_CUBLASLT TORCH_COMPILE_DISABLE TORCH_CUDA_ARCH_LIST
    TORCH_CUDNN_V8_API_DISABLED TORCH_DISTRIBUTED_DEBUG TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD
    TORCH_FORCE_WEIGHTS_ONLY_LOAD TORCH_LINALG_PREFER_CUSOLVER TORCH_LOGS TORCH_NCCL_ASYNC_ERROR_HANDLING
    TORCH_NCCL_BLOCKING_WAIT TORCH_SHOW_CPP_STACKTRACES TRITON_INTERPRET ZE_AFFINITY_MASK
"""
_PATHS = "CC CUDA_HOME CXX DYLD_LIBRARY_PATH LD_LIBRARY_PATH LD_PRELOAD ROCM_HOME TRITON_PTXAS_PATH"


def collect(torch_facts: Mapping[str, Any] | None = None) -> dict[str, Any]:
    """The JSON form of `model.environment.Environment`. Without `torch_facts`, torch's files are read."""
    machine, problems = system.system_facts()
    torch = torch_build.facts_on_disk()
    torch.update(torch_facts or {})
    if not torch and torch_build.torch_folder() is None:
        problems.insert(0, torch_build.NOT_INSTALLED)
    return {
        "torch": torch,
        "system": machine,
        "packages": packages.relevant_distributions(torch_build.torch_folder()),
        "conda": packages.conda_packages(),
        "variables": _variables(),
        "problems": problems,
    }


def _variables() -> dict[str, str]:
    values = {name: os.environ[name] for name in _SHOWN.split() if name in os.environ}
    values.update((name, "(set)") for name in _PATHS.split() if os.environ.get(name))
    return dict(sorted(values.items()))


def main(args: list[str]) -> None:
    """Write to the file `args[0]` the environment, or the facts of the package that `args[1]` imports."""
    answer = packages.package_facts(args[1]) if args[1:] else collect()
    # A file, because a wrapper script or sitecustomize may print.
    with open(args[0], "w", encoding="utf-8") as file:
        json.dump(answer, file)
