"""Gets a capture out of a process that is dying of a signal."""

from __future__ import annotations

import _thread
import atexit
import contextlib
import ctypes
import os
import signal
import time
from typing import Any, Callable

FATAL = ("SIGSEGV", "SIGFPE", "SIGABRT", "SIGBUS", "SIGILL")
START_SECONDS, GRACE_SECONDS = 5, 30
_SIGACTION_BYTES = 512  # more than any platform's struct, which is only saved and put back
_handlers: list[Any] = []
_earlier: dict[int, Any] = {}


def on_crash(note: Callable[[str], None], report: Callable[[str, int], None]) -> None:
    """Call `note(signal name)` at once, then `report(signal name, thread id)`, then die by that signal.

    A `signal.signal` handler would never run, so this is a C handler. Running Python in one is not safe in
    general, but the process is lost anyway, and an alarm ends it if the crash left a lock held. `note` must
    do so little that it gets done even then.
    """
    if os.name != "posix":
        return
    libc = ctypes.CDLL(None)
    libc.signal.argtypes = [ctypes.c_int, ctypes.c_void_p]
    names = {int(getattr(signal, name)): name for name in FATAL}
    first = _thread.allocate_lock()
    reporters: dict[int, int] = {}

    def die(number: int) -> None:
        libc.signal(number, None)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [number])  # as the handler's thread has it blocked
        os.kill(os.getpid(), number)

    def finish(number: int, thread: int) -> None:
        try:
            reporters[_thread.get_ident()] = number
            signal.alarm(GRACE_SECONDS)
            report(names[number], thread)
        finally:
            die(number)

    @ctypes.CFUNCTYPE(None, ctypes.c_int)  # type: ignore[untyped-decorator]
    def handler(number: int) -> None:
        if first.acquire(False):
            libc.signal(signal.SIGALRM, None)
            signal.alarm(START_SECONDS)
            try:
                note(names[number])
                # A new thread has a stack of its own, and none of the dispatcher's state.
                _thread.start_new_thread(finish, (number, _thread.get_ident()))
            except Exception:
                die(number)
        elif _thread.get_ident() in reporters:
            die(reporters[_thread.get_ident()])
        while True:
            time.sleep(GRACE_SECONDS)

    if not _handlers:
        atexit.register(ignore_crashes)  # no Python can run in a crash while the interpreter is torn down
    _handlers.append(handler)
    for number in names:
        if number not in _earlier:
            _earlier[number] = ctypes.create_string_buffer(_SIGACTION_BYTES)
            libc.sigaction(number, None, _earlier[number])
        libc.signal(number, ctypes.cast(handler, ctypes.c_void_p))


def ignore_crashes() -> None:
    """Give the signals back to whoever had them, such as faulthandler."""
    while _earlier:
        ctypes.CDLL(None).sigaction(*_earlier.popitem(), None)


def leave_no_core() -> None:
    with contextlib.suppress(ImportError, ValueError, OSError):
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, resource.getrlimit(resource.RLIMIT_CORE)[1]))
