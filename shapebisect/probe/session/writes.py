"""Asks Linux how much the run has written, by any means, since a second run would write it again."""

from __future__ import annotations

import atexit
import contextlib
import glob
import json
import os
import sys
from typing import Iterator

from ..protocol import WRITES_FILE, Writes

_meter: _Meter | None = None


def _counts(whose: str) -> tuple[int, int]:
    """Bytes given to `write`, and bytes that went to disks, less those of files that were deleted again."""
    with open(f"/proc/{whose}/io") as file:
        counts = {name: int(count) for name, count in (line.split(":") for line in file)}
    return counts["wchar"], counts["write_bytes"] - counts["cancelled_write_bytes"]


def _open_for_writing() -> list[str]:
    """What still lies in such a file's buffer is in no count yet."""
    paths = []
    for link in glob.glob("/proc/self/fd/*"):
        with contextlib.suppress(OSError):
            if os.lstat(link).st_mode & 0o200 and os.path.isfile(link):
                paths.append(os.readlink(link))
    return paths


class _Meter:
    def __init__(self, folder: str) -> None:
        self.path = os.path.join(folder, WRITES_FILE)
        self.pid = os.getpid()
        self.sent, self.stored = _counts("self")

    def report(self) -> None:
        sent, stored = _counts("self")
        writes = Writes(sent=sent - self.sent, stored=stored - self.stored, open=_open_for_writing())
        with open(self.path, "w", encoding="utf-8") as file:
            json.dump(writes, file)


def start(folder: str) -> None:
    global _meter
    with contextlib.suppress(OSError, KeyError, ValueError):  # the tool takes no report for doubt
        _counts("thread-self")
        _meter = _Meter(folder)
        # Python's own caching of modules would hide a small write of the program's.
        sys.dont_write_bytecode = True
        atexit.register(_report)


def _report() -> None:
    with uncounted():
        pass


@contextlib.contextmanager
def uncounted() -> Iterator[None]:
    """For the probe's own files. It reports the count so far first, in case the process is about to die."""
    meter = _meter if _meter is not None and _meter.pid == os.getpid() else None
    before = None
    if meter is not None:
        with contextlib.suppress(OSError):
            before = _counts("thread-self")
            meter.report()
    try:
        yield
    finally:
        if meter is not None and before is not None:
            with contextlib.suppress(OSError):
                after = _counts("thread-self")
                meter.sent += after[0] - before[0]
                meter.stored += after[1] - before[1]
