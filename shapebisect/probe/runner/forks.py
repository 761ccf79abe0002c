"""Runs each candidate in a fork of this process."""

from __future__ import annotations

import contextlib
import glob
import os
import select
import signal
import time
from typing import Any

from . import candidate
from .confine import prctl

_SET_PDEATHSIG, _SET_CHILD_SUBREAPER = 1, 36
_GRACE = 1.0
"""A child that is out of time writes its stacks and ends by itself; this is for one that cannot."""


class Forks:
    def __init__(self, requests: int, replies: int) -> None:
        self._requests = requests
        self._woken, wake = os.pipe()
        self._ours = (requests, replies, self._woken, wake)
        os.set_blocking(wake, False)
        signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        # Whatever a candidate leaves running becomes our child, even if it left its process group.
        prctl(_SET_CHILD_SUBREAPER, 1)

    def run(self, jobs: list[dict[str, Any]]) -> list[int | None]:
        """The exit code of each job: negative for a signal, None if it had to be killed."""
        deadline = time.monotonic() + max(job["timeout"] for job in jobs) + _GRACE
        helpers = _children()
        codes: dict[int, int | None] = {}
        try:
            for job in jobs:
                codes[self._start(job)] = None
            self._wait(codes, deadline)
        finally:
            for pid in codes:
                with contextlib.suppress(OSError):
                    os.killpg(pid, signal.SIGKILL)
            _end_children(spared=helpers)
        return list(codes.values())

    def _start(self, job: dict[str, Any]) -> int:
        pid = os.fork()
        if pid:
            return pid
        try:
            os.setpgid(0, 0)
            prctl(_SET_PDEATHSIG, signal.SIGKILL)
            signal.set_wakeup_fd(-1)
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            for descriptor in self._ours:
                os.close(descriptor)
            with contextlib.suppress(OSError), open("/proc/self/oom_score_adj", "wb") as file:
                file.write(b"1000")
            candidate.run(job)
            os._exit(0)  # A full shutdown takes most of a second.
        finally:
            os._exit(1)

    def _wait(self, codes: dict[int, int | None], deadline: float) -> None:
        while None in codes.values() and time.monotonic() < deadline:
            left = max(0.0, deadline - time.monotonic())
            ready = select.select([self._woken, self._requests], [], [], left)[0]
            if self._requests in ready:  # The tool says nothing while it waits, so it is gone.
                raise SystemExit
            if ready:
                os.read(self._woken, 4096)
            for pid in [pid for pid, code in codes.items() if code is None]:
                ended, status = os.waitpid(pid, os.WNOHANG)
                if ended:
                    codes[pid] = -os.WTERMSIG(status) if os.WIFSIGNALED(status) else os.WEXITSTATUS(status)


def _children() -> set[int]:
    try:
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:
        return set()
    found = set()
    for path in glob.glob("/proc/[0-9]*/stat"):
        with contextlib.suppress(OSError, IndexError), open(path, "rb") as file:
            if int(file.read().rpartition(b")")[2].split()[1]) == os.getpid():
                found.add(int(path.split("/")[2]))
    return found


def _end_children(spared: set[int]) -> None:
    """Ending a child hands us its children, so this goes on until none is left."""
    while True:
        left = _children() - spared
        if not left:
            return
        for pid in left:
            os.kill(pid, signal.SIGKILL)
            os.waitpid(pid, 0)
