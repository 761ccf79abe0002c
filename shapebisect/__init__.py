"""Reduce a failing PyTorch script or notebook to a verified minimal repro."""

from shapebisect.record import record

__all__ = ["__version__", "record"]
__version__ = "0.1.0"
