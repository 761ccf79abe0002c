"""The one reader of exit statuses."""

import signal

# Windows ends a crashed process with an NTSTATUS. Each goes by the signal that means the same elsewhere.
_WINDOWS_FAULTS = {
    0xC0000005: "SIGSEGV",  # access violation
    0xC00000FD: "SIGSEGV",  # stack overflow
    0xC000001D: "SIGILL",  # illegal instruction
    0xC0000094: "SIGFPE",  # integer division by zero
    0xC0000374: "SIGABRT",  # heap corruption
    0xC0000409: "SIGABRT",  # abort() and other fast failures
}
# A wrapper script that does not `exec` reports its child's signal as this plus the signal's number.
_SHELL_OFFSET = 128


def killing_signal(status: int) -> str | None:
    """The name of the signal that an exit status stands for, if it stands for one."""
    if status in _WINDOWS_FAULTS:
        return _WINDOWS_FAULTS[status]
    if status >= 0 and status - _SHELL_OFFSET not in signal.valid_signals():
        return None
    number = -status if status < 0 else status - _SHELL_OFFSET
    try:
        return signal.Signals(number).name
    except ValueError:
        return f"signal {number}"


def could_be_chosen(status: int) -> bool:
    """Whether a program could have given this status itself, as with `sys.exit(139)`."""
    return 0 <= status <= 255


def describe_ending(status: int) -> str:
    """The rest of a sentence that starts "It"."""
    if name := killing_signal(status):
        return f"died of {name}"
    return f"exited with status {status if could_be_chosen(status) else hex(status)}"
