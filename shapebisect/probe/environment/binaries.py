"""Finds extensions that were compiled against another torch, without loading them.

Such an extension fails to import with "undefined symbol". The same can be read from the symbol tables of
64-bit little-endian ELF files; on other platforms nothing is found.
"""

from __future__ import annotations

import glob
import os
import re
import struct

# Mangled names in torch's namespaces, and its stable C interface.
_TORCH_SYMBOL = re.compile(rb"_ZNK?(?:2at|3c10|4c10d|5torch|6caffe2)|aoti_torch_")
_SECTION = struct.Struct("<4xI16xQQI20x")  # type, offset, size, linked section
_SYMBOL = struct.Struct("<IBxH16x")  # name, binding and type, section
_DYNAMIC_SYMBOLS = 11
_WEAK = 2


class TorchSymbols:
    def __init__(self, torch_folder: str | None) -> None:
        self._folder = torch_folder
        self._defined: set[bytes] | None = None

    def wanted_by(self, binaries: list[str]) -> set[bytes]:
        """Torch's symbols that a package's binaries use, and that none of them defines."""
        tables = [_symbols(path) for path in binaries]
        used = {name for _, undefined in tables for name in undefined}
        return used.difference(*(defined for defined, _ in tables))

    def first_missing(self, wanted: set[bytes]) -> str | None:
        if not wanted or self._folder is None:
            return None
        if self._defined is None:
            libraries = glob.glob(os.path.join(glob.escape(self._folder), "lib", "lib*.so*"))
            self._defined = {name for path in libraries for name in _symbols(path)[0]}
        # A distribution may keep torch's libraries elsewhere, and then nothing can be said.
        if not any(name.startswith(b"_ZN3c105Error") for name in self._defined):
            return None
        missing = wanted - self._defined
        return min(missing).decode("ascii", "replace") if missing else None


def _symbols(path: str) -> tuple[set[bytes], set[bytes]]:
    """Those of torch's symbols that a shared library defines, and those that it cannot load without."""
    defined: set[bytes] = set()
    undefined: set[bytes] = set()
    try:
        table, names = _dynamic_table(path)
        for start, info, section in _SYMBOL.iter_unpack(table):
            if _TORCH_SYMBOL.match(names, start) and (section or info >> 4 != _WEAK):
                (defined if section else undefined).add(names[start : names.index(b"\0", start)])
    except (IndexError, MemoryError, OSError, OverflowError, ValueError, struct.error):
        return set(), set()
    return defined, undefined


def _dynamic_table(path: str) -> tuple[bytes, bytes]:
    with open(path, "rb") as file:

        def read(offset: int, size: int) -> bytes:
            file.seek(offset)
            return file.read(size)

        header = read(0, 64)
        if header.startswith(b"\x7fELF\x02\x01"):
            start, count = struct.unpack("<40xQ12xH2x", header)
            sections = list(_SECTION.iter_unpack(read(start, count * _SECTION.size)))
            for kind, offset, size, link in sections:
                if kind == _DYNAMIC_SYMBOLS:
                    return read(offset, size), read(*sections[link][1:3])
    return b"", b""
