"""Runs a command to its end or its time limit, and measures it."""

import contextlib
import os
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import psutil

MEMORY_SAMPLE_SECONDS = 0.05
_INSTALLED_TOOL = Path(sys.executable).with_name("shapebisect")


@dataclass(frozen=True)
class Setup:
    """The command under test, and the interpreter that the programs run in."""

    tool: Path = _INSTALLED_TOOL
    python: Path = Path(sys.executable)
    timeout: float = 600
    env: Mapping[str, str] = field(default_factory=dict)
    # Sampling slows a run, so one run is either timed or weighed.
    weigh: bool = False


@dataclass(frozen=True)
class Run:
    code: int
    out: str
    err: str
    seconds: float
    timed_out: bool = False
    peak_bytes: int = 0

    @property
    def ending(self) -> str:
        if self.timed_out:
            return f"still running after {self.seconds:.0f} s"
        last_line = self.err.strip().rpartition("\n")[2]
        return f"exit {self.code}: {last_line[:120]}".removesuffix(": ")


def run(command: Sequence[str | Path], cwd: Path, setup: Setup) -> Run:
    # Files, not pipes: a process that outlives the command would hold a pipe open.
    with tempfile.TemporaryFile() as out, tempfile.TemporaryFile() as err:
        started = time.monotonic()
        process = psutil.Popen(
            ["/bin/sh", "-c", 'ulimit -c 0; exec "$@"', "sh", *map(str, command)],
            cwd=cwd,
            env={**os.environ, "SHAPEBISECT_DEBUG": "1", **setup.env},  # the tool's own errors are raised
            stdin=subprocess.DEVNULL,
            stdout=out,
            stderr=err,
        )
        waiter = threading.Thread(target=process.communicate, daemon=True)
        waiter.start()
        peak = 0
        try:
            while waiter.is_alive() and time.monotonic() - started < setup.timeout:
                if setup.weigh:
                    peak = max(peak, _held_bytes(process))
                waiter.join(MEMORY_SAMPLE_SECONDS)
            seconds, timed_out = time.monotonic() - started, waiter.is_alive()
        finally:
            if waiter.is_alive():
                _kill_family(process)
                waiter.join()
        out.seek(0)
        err.seek(0)
        printed, complained = (stream.read().decode(errors="replace") for stream in (out, err))
    return Run(process.returncode, printed, complained, seconds, timed_out, peak)


def _family(process: psutil.Process) -> list[psutil.Process]:
    try:
        return [process, *process.children(recursive=True)]
    except psutil.Error:
        return []


def _kill_family(process: psutil.Process) -> None:
    for member in _family(process):
        with contextlib.suppress(psutil.Error):
            member.kill()


def _held_bytes(process: psutil.Process) -> int:
    """The sum of proportional set sizes, which counts once the pages that forks share."""
    total = 0
    for member in _family(process):
        with contextlib.suppress(psutil.Error):
            memory = member.memory_full_info()
            total += getattr(memory, "pss", memory.rss)
    return total
