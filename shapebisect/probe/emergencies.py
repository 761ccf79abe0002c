"""Gets a capture out of a process that is dying of a signal, or is stuck."""

from __future__ import annotations

import _thread
import contextlib
import ctypes
import os
import signal
import sys
import threading
import time
from typing import Any, Callable

FATAL = ("SIGSEGV", "SIGFPE", "SIGABRT", "SIGBUS", "SIGILL")
GRACE_SECONDS = 30
_handlers: list[Any] = []


def on_crash(report: Callable[[str, int], None]) -> None:
    """Call `report(signal name, thread id)`, then die by that signal.

    A `signal.signal` handler would never run, so this is a C handler. Running Python in one is not safe in
    general, but the process is lost anyway, and an alarm ends it if the crash left a lock held.
    """
    if os.name != "posix":
        return
    libc = ctypes.CDLL(None)
    libc.signal.argtypes = [ctypes.c_int, ctypes.c_void_p]
    first = _thread.allocate_lock()

    def finish(number: int, thread: int) -> None:
        try:
            report(signal.Signals(number).name, thread)
        finally:
            libc.signal(number, None)
            os.kill(os.getpid(), number)

    @ctypes.CFUNCTYPE(None, ctypes.c_int)  # type: ignore[untyped-decorator]
    def handler(number: int) -> None:
        if first.acquire(False):
            libc.signal(signal.SIGALRM, None)
            signal.alarm(GRACE_SECONDS)
            # A new thread has a stack of its own, and none of the dispatcher's state.
            _thread.start_new_thread(finish, (number, _thread.get_ident()))
        while True:
            time.sleep(GRACE_SECONDS)

    _handlers.append(handler)
    for name in FATAL:
        libc.signal(getattr(signal, name), ctypes.cast(handler, ctypes.c_void_p))


def ignore_crashes() -> None:
    if os.name == "posix":
        for name in FATAL:
            ctypes.CDLL(None).signal(getattr(signal, name), None)


def leave_no_core() -> None:
    with contextlib.suppress(ImportError, ValueError, OSError):
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, resource.getrlimit(resource.RLIMIT_CORE)[1]))


def on_stall(seconds: float, progress: Callable[[], object], report: Callable[[], None], pulse: str) -> None:
    """Call `report` once `progress` has stood still for that long.

    The watcher needs the GIL. It touches the file `pulse` as it goes, so that the tool can tell when code
    that never lets go of the GIL has stopped the watcher too.
    """

    def watch() -> None:
        last, since = progress(), time.monotonic()
        while True:
            time.sleep(min(0.25, seconds / 4))
            with contextlib.suppress(OSError):
                os.close(os.open(pulse, os.O_CREAT | os.O_WRONLY))
                os.utime(pulse)
            now = (progress(), len(sys.modules))
            if now != last:
                last, since = now, time.monotonic()
            elif time.monotonic() - since >= seconds:
                return report()

    threading.Thread(target=watch, name="shapebisect-watch", daemon=True).start()
