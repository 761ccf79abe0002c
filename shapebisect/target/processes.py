"""Starts processes so that none outlives the tool or takes all of the machine's memory."""

import contextlib
import os
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import IO

import psutil

from shapebisect.model.errors import UserError

# Its stdin is a pipe from the tool, so `read` returns when the tool is gone, however that came about.
# The pause lets a fork server end its own children first.
_GUARD = 'read line; sleep 1; kill -s KILL -- "-$1"; rm -rf -- "$2"'
_CGROUP_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def descendants(pid: int) -> list[psutil.Process]:
    """A process and all below it; nothing if it is gone."""
    try:
        root = psutil.Process(pid)
        return [root, *root.children(recursive=True)]
    except psutil.Error:
        return []


def end_tree(pid: int) -> None:
    """End a process that we started and its descendants, with the orphans of its session if it leads one."""
    doomed = descendants(pid)
    if os.name == "posix":
        for other in psutil.pids():
            with contextlib.suppress(OSError, psutil.Error):
                if os.getsid(other) == pid:
                    doomed.append(psutil.Process(other))
    for process in doomed:
        with contextlib.suppress(psutil.Error):
            process.kill()


def memory_allowance() -> int:
    """How many bytes our processes may hold before the rest of the machine suffers."""
    limits = [psutil.virtual_memory().available]
    for path in _CGROUP_LIMITS:
        with contextlib.suppress(OSError, ValueError):
            limits.append(int(Path(path).read_text()))
    return int(min(limits) * 0.8)


def _forgo_core_files() -> None:
    """Here, for children to inherit. A shell's `ulimit` would do, but macOS hides `DYLD_*` from its shell."""
    if sys.platform != "win32":
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, resource.getrlimit(resource.RLIMIT_CORE)[1]))


class Guarded:
    """A process in a session of its own. If the tool dies, it is killed and `folder` is removed."""

    def __init__(
        self,
        command: Sequence[str],
        *,
        folder: Path,
        cwd: Path,
        env: Mapping[str, str],
        stdin: int,
        stdout: int,
        stderr: int | IO[bytes],
    ) -> None:
        _forgo_core_files()
        try:
            self.process = subprocess.Popen(
                command,
                cwd=cwd,
                env={**os.environ, **env},
                stdin=stdin,
                stdout=stdout,
                stderr=stderr,
                start_new_session=True,
                creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
            )
        except OSError as error:
            raise UserError(f"cannot run {command[0]}: {error.strerror}") from error
        self._ended = False
        self._guard = None
        if os.name == "posix":
            self._guard = subprocess.Popen(
                ["/bin/sh", "-c", _GUARD, "sh", str(self.process.pid), str(folder)],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                start_new_session=True,
            )

    def ask_to_stop(self) -> None:
        """With a signal that it can answer. On Windows, SIGTERM would end it at once."""
        with contextlib.suppress(OSError):  # without a console there is no Ctrl-Break
            self.process.send_signal(getattr(signal, "CTRL_BREAK_EVENT", signal.SIGTERM))

    def hold_to(self, allowance: int) -> None:
        """Kill the largest of its processes if together they hold more than this many bytes."""
        sizes = {}
        for process in descendants(self.process.pid):
            with contextlib.suppress(psutil.Error):
                sizes[process] = process.memory_info().rss
        if sum(sizes.values()) > allowance:
            with contextlib.suppress(psutil.Error):
                max(sizes, key=sizes.__getitem__).kill()

    def end(self) -> int:
        """End it and all that it started, and return its exit code."""
        if not self._ended:
            self._ended = True
            end_tree(self.process.pid)
            if self._guard is not None:
                self._guard.kill()
                self._guard.communicate()
        return self.process.wait()
