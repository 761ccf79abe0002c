"""Writes a capture: a magic line, the header's length, a JSON header, then raw tensor bytes."""

from __future__ import annotations

import contextlib
import json
import os
from typing import Any

MAGIC = b"shapebisect capture\n"
FORMAT = 1


def write(path: str, header: dict[str, Any], blobs: list[bytes]) -> None:
    """Readers see the whole file or none of it."""
    text = json.dumps({"format": FORMAT, "data_bytes": sum(map(len, blobs)), **header}).encode()
    partial = f"{path}.{os.getpid()}.partial"
    try:
        with open(partial, "wb") as file:
            file.writelines([MAGIC, len(text).to_bytes(8, "little"), text, *blobs])
        os.replace(partial, path)
    finally:
        with contextlib.suppress(OSError):
            os.remove(partial)
