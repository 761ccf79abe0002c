"""Reduce a failing PyTorch script or notebook to a verified minimal repro."""

from typing import Any

from shapebisect.record import record

__all__ = ["__version__", "record"]
__version__ = "0.1.0"


def load_ipython_extension(shell: Any) -> None:
    """`%load_ext shapebisect`"""
    from shapebisect.integrations.magics import ShapebisectMagics

    shell.register_magics(ShapebisectMagics(shell))


def unload_ipython_extension(shell: Any) -> None:
    manager = shell.magics_manager
    manager.registry.pop("ShapebisectMagics").close()
    for magics in manager.magics.values():
        magics.pop("shapebisect", None)
