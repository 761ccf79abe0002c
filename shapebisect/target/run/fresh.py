"""Runs a program as its reader will: `python repro.py`, in an empty folder."""

import collections
import contextlib
import os
import re
import shutil
import signal
import subprocess
import threading
import time
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from shapebisect.model.outcome import Outcome, Program
from shapebisect.target.interpreter import PROBE
from shapebisect.target.processes import Guarded, memory_allowance
from shapebisect.target.run import scratch, tracebacks

_POLL = 0.2
_CHUNK, _CHUNKS_KEPT = 1 << 16, 32
_NATIVE_FRAMES = 24
_STACKS_SECONDS, _LONGEST_TIMER = 3.0, 1e6
# On Windows a pipe has the local code page, which cannot hold every message.
_READABLE_ENDING = {"PYTHONFAULTHANDLER": "1", "PYTHONIOENCODING": "utf-8"}
# Where no signal can ask a hung program for its stacks, it sets itself a timer for them.
_TIMER = '__import__("faulthandler").dump_traceback_later({seconds}, exit=True)'
# In the program's own process, since the guard on modes and owners would not survive an `exec`.
_CONFINE = '__import__("runpy").run_path({path!a})["load"]("runner.confine").confine({folders!a}, {network})'
_AFTER_PRELUDE = """\
{prelude}
__file__ = __import__("sys").argv[0] = __import__("os").path.abspath("repro.py")
exec(compile(__import__("pathlib").Path(__file__).read_bytes(), __file__, "exec"))
"""
_PRELUDE_FRAME = re.compile(r'(call last\):\n)  File "<string>", line 3, in <module>\n(?:    .*\n)*')
_TIMER_RAN_OUT = re.compile(r"^Timeout \([\d:., a-z]+\)!$", re.M)


def _can_ask_for_stacks() -> bool:
    return hasattr(os, "killpg")


class FreshRun:
    def __init__(self, python: Path, program: Program, timeout: float, env: Mapping[str, str]) -> None:
        self._root = scratch.new_root()
        self._folder = self._root / "run"
        variables = {**scratch.compile_variables(self._root / "compile"), **_READABLE_ENDING, **env}
        if program.confined:
            variables["TMPDIR"] = str(self._root)
        prelude = "" if _can_ask_for_stacks() else _TIMER.format(seconds=min(timeout, _LONGEST_TIMER))
        if writable := scratch.writable(program, self._root, Path(variables["TORCHINDUCTOR_CACHE_DIR"])):
            prelude = _CONFINE.format(
                path=str(PROBE / "boot.py"),
                folders=list(map(str, writable)),
                network=scratch.needs_network(program),
            )
        command = [str(python), "repro.py"]
        if prelude:
            command = [str(python), "-c", _AFTER_PRELUDE.format(prelude=prelude)]
        try:
            scratch.lay_out(program, self._folder)
            self._guarded = Guarded(
                command,
                folder=self._root,
                cwd=self._folder,
                env=variables,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.PIPE,
            )
        except BaseException:
            scratch.remove(self._root)
            raise
        self.stderr = ""
        self._tail: collections.deque[bytes] = collections.deque(maxlen=_CHUNKS_KEPT)
        self._outcome = Outcome("exited")
        self._cancelled = False
        self._done = threading.Event()
        threading.Thread(target=self._supervise, args=(timeout,), daemon=True).start()

    def wait(self) -> Outcome:
        try:
            self._done.wait()
        except BaseException:
            self.cancel()
            raise
        return self._outcome

    def cancel(self) -> None:
        self._cancelled = True
        self._guarded.process.kill()
        self._done.wait()

    def _listen(self) -> None:
        assert self._guarded.process.stderr is not None
        with self._guarded.process.stderr as stream:
            self._tail.extend(iter(lambda: stream.read(_CHUNK), b""))

    def _supervise(self, timeout: float) -> None:
        listener = threading.Thread(target=self._listen, daemon=True)
        listener.start()
        start, allowance = time.monotonic(), memory_allowance()
        try:
            while (late := not self._ends_within(_POLL)) and time.monotonic() - start < timeout:
                self._guarded.hold_to(allowance)
            seconds = time.monotonic() - start
            if late:
                if _can_ask_for_stacks():
                    with contextlib.suppress(OSError):  # faulthandler answers with every thread's stack.
                        os.killpg(self._guarded.process.pid, signal.SIGABRT)
                listener.join(_STACKS_SECONDS)
            code = self._guarded.end()
            listener.join(1.0)
            printed = b"".join(list(self._tail)).decode(errors="replace").replace("\r\n", "\n")
            self.stderr = tracebacks.relative(_PRELUDE_FRAME.sub(r"\1", printed), self._folder)
            if self._cancelled:
                outcome = Outcome("exited", "cancelled")
            elif late or _TIMER_RAN_OUT.search(printed):
                outcome = tracebacks.timed_out(self.stderr, seconds)
            else:
                outcome = tracebacks.ended(code, self.stderr, seconds)
            self._outcome = replace(outcome, notes=scratch.read_notes(self._folder))
        finally:
            scratch.remove(self._root)
            self._done.set()

    def _ends_within(self, seconds: float) -> bool:
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._guarded.process.wait(seconds)
        return self._guarded.process.returncode is not None


def start_fresh(
    python: Path, program: Program, timeout: float, *, env: Mapping[str, str] | None = None
) -> FreshRun:
    return FreshRun(python, program, timeout, env or {})


def run_fresh(
    python: Path, program: Program, timeout: float, *, env: Mapping[str, str] | None = None
) -> Outcome:
    return start_fresh(python, program, timeout, env=env).wait()


def native_backtrace(python: Path, program: Program, timeout: float) -> str:
    """The C++ frames of the program's crash, without addresses or folders; empty without gdb or a crash."""
    gdb = shutil.which("gdb")
    real = gdb and run_fresh(python, Program("import sys\nraise LookupError(sys.executable)\n"), timeout)
    if not gdb or not real or real.error != "LookupError":
        return ""
    # The wrapper script, if it is one, sets up the environment; gdb then runs the real interpreter in it.
    # Symbols are read at the crash, and only where torch's frames are: reading all takes many seconds.
    settings = ["set debuginfod enabled off", "set auto-solib-add off", "set print frame-arguments none"]
    libraries = ("libc\\.so", "libc10", "libtorch", "libgomp", "libstdc", "libpython", "cpython")
    steps = ["run", *(f"sharedlibrary {name}" for name in libraries), f"bt {_NATIVE_FRAMES}"]
    options = [word for step in settings for word in ("-iex", step)] + [w for s in steps for w in ("-ex", s)]
    command = [gdb, "-batch", "-nx", *options, "--args", real.message, "crash.py"]
    launcher = f"import os\nos.dup2(2, 1)\nos.execv({gdb!r}, {command!r})\n"
    files = (*program.files, ("crash.py", program.source.encode()))
    run = start_fresh(python, replace(program, source=launcher, files=files), timeout)
    run.wait()
    frames = re.findall(r"^#\d+ .*", run.stderr.partition("received signal")[2], re.M)
    named = any("?? ()" not in frame for frame in frames)
    return "\n".join(map(_short_frame, frames)) if named else ""


def _short_frame(frame: str) -> str:
    """Template arguments make one frame of the dispatcher a page long."""
    frame, count = re.sub(r"0x[0-9a-f]+ in |(?<= )\.{0,2}/\S*/", "", frame), 1
    while count:
        frame, count = re.subn(r"<[^<>]*>", "", frame)
    return frame
