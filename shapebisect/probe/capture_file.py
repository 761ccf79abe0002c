"""Writes a capture: a magic line, the header's length, a JSON header, then raw tensor bytes."""

from __future__ import annotations

import contextlib
import json
import os
import zlib

from .protocol import FORMAT, MAGIC, Header


def write(path: str, header: Header, blobs: list[bytes]) -> None:
    """Readers see the whole file or none of it."""
    checksum = 0
    for blob in blobs:
        checksum = zlib.crc32(blob, checksum)
    frame = {"format": FORMAT, "data_bytes": sum(map(len, blobs)), "data_crc32": checksum}
    text = json.dumps({**frame, **header}).encode()
    partial = f"{path}.{os.getpid()}.partial"
    try:
        with open(partial, "wb") as file:
            file.writelines([MAGIC, len(text).to_bytes(8, "little"), text, *blobs])
        os.replace(partial, path)
    finally:
        with contextlib.suppress(OSError):
            os.remove(partial)


def refuse(folder: str, reason: str) -> None:
    """Leave the waiting tool one line in place of a capture. The tool made room for it beforehand."""
    with contextlib.suppress(OSError), open(os.path.join(folder, "refusal"), "r+b") as file:
        file.write(reason.encode(errors="backslashreplace"))
