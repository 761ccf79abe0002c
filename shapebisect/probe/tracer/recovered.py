"""The arguments of a `torch.nn` layer whose construction was not seen, read back from its attributes."""

from __future__ import annotations

import inspect
from typing import Any

from torch import nn

_NOT_ARGUMENTS = ("self", "device", "dtype")


def recover_arguments(layer: nn.Module) -> tuple[list[Any], dict[str, Any]] | None:
    """None unless the layer holds every one of them."""
    if not type(layer).__module__.startswith("torch.nn.modules."):
        return None
    if "_buffers" not in vars(layer):  # a copy that is still being made
        return None
    held = {**vars(layer), **layer._buffers}
    if "bias" in layer._parameters:
        held["bias"] = layer._parameters["bias"] is not None
    args, kwargs = [], {}
    for parameter in _parameters(type(layer)):
        name, default = parameter.name, parameter.default
        if name not in held and (default is not None or name in layer._modules):
            return None
        value = _as_written(layer, held.get(name))
        if default is parameter.empty:
            args.append(value)
        elif type(value) is not type(default) or value != default:
            kwargs[name] = value
    return args, kwargs


def _parameters(kind: type) -> list[inspect.Parameter]:
    # The recurrent layers hand their arguments on to their base, with a `mode` in front.
    is_recurrent = issubclass(kind, nn.RNNBase)
    constructor = (nn.RNNBase if is_recurrent else kind).__init__  # type: ignore[misc]
    return [
        it
        for it in inspect.signature(constructor).parameters.values()
        if it.kind not in (it.VAR_POSITIONAL, it.VAR_KEYWORD)
        and it.name not in _NOT_ARGUMENTS
        and not it.name.startswith("_")
        and not (is_recurrent and it.name == "mode")
    ] + ([_NONLINEARITY] if kind is nn.RNN else [])


_NONLINEARITY = inspect.Parameter("nonlinearity", inspect.Parameter.KEYWORD_ONLY, default="tanh")


def _as_written(layer: nn.Module, value: Any) -> Any:
    """A convolution keeps `3` as `(3, 3)`."""
    if isinstance(layer, nn.modules.conv._ConvNd) and type(value) is tuple and len(set(value)) == 1:
        return value[0]
    return value
