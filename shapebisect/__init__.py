"""Reduce a failing PyTorch script or notebook to a verified minimal repro."""

__version__ = "0.1.0"
