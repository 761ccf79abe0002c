"""Notices that a run has stopped making progress."""

from __future__ import annotations

import _thread
import contextlib
import os
import sys
import time
from typing import Callable


def _touch(path: str) -> None:
    with contextlib.suppress(OSError):
        os.close(os.open(path, os.O_CREAT | os.O_WRONLY))
        os.utime(path)


def _touched_at(path: str) -> int:
    try:
        return os.stat(path).st_mtime_ns
    except OSError:
        return 0


def on_stall(
    seconds: float, progress: Callable[[], object], report: Callable[[], None], folder: str, child: bool
) -> None:
    """Call `report` once `progress` has stood still for that long in every process of the run.

    A parent waits for its children and a worker for its parent, so they share their progress by a file.
    The watcher needs the GIL. The parent's touches the file `pulse` as it goes, so that the tool can tell
    when code that never lets go of the GIL has stopped the watcher too.
    """
    pulse, shared = os.path.join(folder, "pulse"), os.path.join(folder, "progress")

    def watch() -> None:
        own: object = None
        last, since = None, time.monotonic()
        while True:
            time.sleep(min(0.25, seconds / 8))
            if not child:
                _touch(pulse)
            before, own = own, (progress(), len(sys.modules))
            if own != before:
                _touch(shared)
            now = (own, _touched_at(shared))
            if now != last:
                last, since = now, time.monotonic()
            elif time.monotonic() - since >= seconds:
                report()
                since = float("inf")

    # Not a `threading.Thread`, which the program would find among its own.
    _thread.start_new_thread(watch, ())
