"""Loads the probe by path: `python boot.py MODULE ARGS...` calls `main(ARGS)` of that module."""

from __future__ import annotations

import os
import sys

PACKAGE = "_shapebisect_probe"
FOLDER = os.path.dirname(os.path.abspath(__file__))

# Python puts a script's folder first on the path, where our modules would hide the user's.
if __name__ == "__main__" and sys.path and os.path.realpath(sys.path[0]) == os.path.realpath(FOLDER):
    del sys.path[0]

import importlib  # noqa: E402
from types import ModuleType  # noqa: E402


def load(module: str) -> ModuleType:
    if PACKAGE not in sys.modules:
        package = sys.modules[PACKAGE] = ModuleType(PACKAGE)
        package.__path__ = [FOLDER]
    return importlib.import_module(PACKAGE + "." + module)


if __name__ == "__main__":
    load(sys.argv[1]).main(sys.argv[2:])
