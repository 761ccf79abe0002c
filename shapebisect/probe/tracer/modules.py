"""Reads what a module holds from its tables, past any method that the user's class overrides."""

from __future__ import annotations

from typing import Iterator

from torch import Tensor, nn

from ..passive import attributes


def named_parts(model: nn.Module) -> list[tuple[str, nn.Module]]:
    """The model and each module in it, once, with its path."""
    found, seen = [("", model)], {id(model)}
    for path, module in found:
        for name, part in list(attributes(module).get("_modules", {}).items()):
            if part is not None and id(part) not in seen:
                seen.add(id(part))
                found.append((_joined(path, name), part))
    return found


def named_state(
    model: nn.Module, tables: tuple[str, ...] = ("_parameters", "_buffers")
) -> Iterator[tuple[str, Tensor]]:
    for table in tables:
        for path, module in named_parts(model):
            for name, tensor in list(attributes(module).get(table, {}).items()):
                if tensor is not None:
                    yield _joined(path, name), tensor


def _joined(path: str, name: str) -> str:
    return f"{path}.{name}" if path else name
