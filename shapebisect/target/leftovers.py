"""Ends all that the user's program started.

The program shares the tool's terminal, so it has no session of its own to be known by. Its processes carry
a mark in their environment instead, which orphans keep.
"""

import contextlib
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import psutil

from shapebisect.target.processes import descendants

MARK = "SHAPEBISECT_RUN"
GRACE_SECONDS = 2.0


def marked(mark: str) -> list[psutil.Process]:
    found = []
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error, OSError):
            if process.environ().get(MARK) == mark:
                found += descendants(process.pid)
    return list(dict.fromkeys(found))


def _is_running(process: psutil.Process) -> bool:
    with contextlib.suppress(psutil.Error):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def wait_for(processes: list[psutil.Process], seconds: float) -> None:
    deadline = time.monotonic() + seconds
    while any(map(_is_running, processes)) and time.monotonic() < deadline:
        time.sleep(0.01)


def end_marked(mark: str, known: list[psutil.Process]) -> None:
    """Ask first, so that a process can close its files."""
    for end in (psutil.Process.terminate, psutil.Process.kill):
        known = [process for process in dict.fromkeys([*known, *marked(mark)]) if _is_running(process)]
        if not known:
            return
        for process in known:
            with contextlib.suppress(psutil.Error):
                end(process)
        wait_for(known, GRACE_SECONDS)


@contextlib.contextmanager
def guarded(folder: Path) -> Iterator[None]:
    """If the tool is killed in this block, end what bears the folder's name as its mark, and remove it."""
    if os.name != "posix":
        yield
        return
    # `read` fails when the pipe closes, which it does however the tool ends.
    command = ["/bin/sh", "-c", 'read line || exec "$@"', "sh", sys.executable, "-m", __name__, str(folder)]
    quiet = subprocess.DEVNULL
    with subprocess.Popen(
        command, cwd="/", stdin=subprocess.PIPE, stdout=quiet, stderr=quiet, start_new_session=True
    ) as guard:
        try:
            yield
        finally:
            guard.kill()


if __name__ == "__main__":
    end_marked(Path(sys.argv[1]).name, [])
    shutil.rmtree(sys.argv[1], ignore_errors=True)
