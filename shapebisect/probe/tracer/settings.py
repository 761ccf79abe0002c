"""Torch's global settings, as the statements that would set them."""

from __future__ import annotations

import contextlib
import operator
import re
import sys
import warnings

import torch

from .records import Construct, Named, Statement

# The getter, the setter and the default.
_SET_BY_A_CALL = (
    ("get_default_dtype", "set_default_dtype", torch.float32),
    ("get_float32_matmul_precision", "set_float32_matmul_precision", "highest"),
    ("is_anomaly_enabled", "autograd.set_detect_anomaly", False),
    ("backends.mha.get_fastpath_enabled", "backends.mha.set_fastpath_enabled", True),
)
# What each is when torch has just been imported. A release that lacks one is not asked for it.
_SET_BY_ASSIGNMENT = {
    "backends.cudnn.enabled": True,
    "backends.cudnn.benchmark": False,
    "backends.cudnn.deterministic": False,
    "backends.cudnn.allow_tf32": True,
    "backends.cuda.matmul.allow_fp16_reduced_precision_reduction": True,
    "backends.cuda.matmul.allow_bf16_reduced_precision_reduction": True,
    "backends.mkldnn.enabled": True,
    "backends.mkldnn.deterministic": False,
}
# Each of these overrides those before it. They can be mixed with `allow_tf32` and the matmul precision
# only as long as both say the same, and once they do not, reading the older ones raises.
_PRECISIONS = {
    "backends.fp32_precision": "none",
    "backends.cuda.matmul.fp32_precision": "none",
    "backends.cudnn.conv.fp32_precision": "tf32",
    "backends.cudnn.rnn.fp32_precision": "tf32",
    "backends.mkldnn.matmul.fp32_precision": "none",
    "backends.mkldnn.conv.fp32_precision": "none",
}


def settings_in_force() -> list[Construct | Statement]:
    """Asked as an op fails, since a context manager puts its own back before the failure is described."""
    changed: list[Construct | Statement] = []
    older_ones_hold = True
    for getter, setter, default in _SET_BY_A_CALL:
        try:
            now = operator.attrgetter(getter)(torch)()
        except AttributeError:
            continue
        except RuntimeError:
            older_ones_hold = False
            continue
        if now != default:
            changed.append(Construct(Named("torch." + setter), now))
    if torch.are_deterministic_algorithms_enabled():
        options = {"warn_only": True} if torch.is_deterministic_algorithms_warn_only_enabled() else {}
        changed.append(Construct(Named("torch.use_deterministic_algorithms"), True, **options))
    for name, default in _SET_BY_ASSIGNMENT.items():
        try:
            changed += _assignment(name, default)
        except RuntimeError:
            older_ones_hold = False
    if not older_ones_hold:
        for name, default in _PRECISIONS.items():
            changed += _assignment(name, default)
    return changed


def _assignment(name: str, default: object) -> list[Statement]:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # some releases warn of the older names
        try:
            now = operator.attrgetter(name)(torch)
        except AttributeError:
            return []
    return [] if now == default else [Statement(f"torch.{name} = {now!r}".replace("'", '"'), "torch")]


def compiler_settings() -> list[Statement]:
    changed = []
    for name in ("torch._dynamo.config", "torch._inductor.config"):
        with contextlib.suppress(Exception):
            lines = sys.modules[name].codegen_config().splitlines()
            changed += [Statement(line, name) for line in lines if re.fullmatch(r"[\w.]+ = [\w.]+", line)]
    return changed
