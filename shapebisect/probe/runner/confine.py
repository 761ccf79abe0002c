"""Keeps edited code from changing anything outside its own folders, with Landlock."""

from __future__ import annotations

import ctypes
import glob
import os
import struct
import sys
from typing import Any

# From linux/landlock.h. The calls have the same numbers on every architecture that torch runs on.
_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_ASK_VERSION = _PATH_BENEATH = 1
_WRITE_FILE, _REFER, _TRUNCATE = 1 << 1, 1 << 13, 1 << 14
_REMOVE_AND_MAKE = sum(1 << bit for bit in range(4, 13))
_CONNECT_TCP = _SCOPE_SIGNAL = 1 << 1
_SET_NO_NEW_PRIVS = 38

_DEVICES = ("/dev/null", "/dev/kfd", "/dev/dri", "/dev/dxg", "/dev/nvidia*")
_METADATA_EVENTS = {"os.chmod", "os.chown", "os.utime", "os.setxattr", "os.removexattr", "os.truncate"}

_libc: Any = ctypes.CDLL(None, use_errno=True) if sys.platform == "linux" else None


def prctl(option: int, value: int) -> None:
    if _libc is not None:
        _libc.prctl(option, *map(ctypes.c_ulong, (value, 0, 0, 0)))


def _call(*args: int | bytes | None) -> int:
    result = int(_libc.syscall(*[ctypes.c_long(arg) if isinstance(arg, int) else arg for arg in args]))
    if result < 0:
        raise OSError(ctypes.get_errno(), "Landlock: " + os.strerror(ctypes.get_errno()))
    return result


def confine(folders: list[str], network: bool) -> None:
    """From here on this process and its children write only beneath `folders`, or this raises."""
    if _libc is None:
        raise OSError("Landlock needs Linux")
    version = _call(_CREATE_RULESET, None, 0, _ASK_VERSION)
    overwrite = _WRITE_FILE | (_TRUNCATE if version >= 3 else 0)
    change = overwrite | _REMOVE_AND_MAKE | (_REFER if version >= 2 else 0)
    connect = _CONNECT_TCP if version >= 4 and not network else 0
    handled = struct.pack("QQQ", change, connect, _SCOPE_SIGNAL if version >= 6 else 0)
    ruleset = _call(_CREATE_RULESET, handled, len(handled), 0)

    # DataLoader workers pass tensors through /dev/shm, and CUDA names its threads in /proc.
    rules = [(folder, change) for folder in [*folders, "/dev/shm"]] + [("/proc/self/task", overwrite)]
    rules += [(path, overwrite) for pattern in _DEVICES for path in glob.glob(pattern)]
    for path, rights in rules:
        if os.path.exists(path):
            descriptor = os.open(path, os.O_PATH)
            _call(_ADD_RULE, ruleset, _PATH_BENEATH, struct.pack("=Qi", rights, descriptor), 0)
            os.close(descriptor)
    prctl(_SET_NO_NEW_PRIVS, 1)
    _call(_RESTRICT_SELF, ruleset, 0)
    os.close(ruleset)
    _guard_metadata([*folders, "/dev/shm"])


def _guard_metadata(folders: list[str]) -> None:
    """Landlock does not cover modes, owners and times."""
    inside = tuple(os.path.join(os.path.realpath(folder), "") for folder in folders)

    def check(event: str, args: tuple[Any, ...]) -> None:
        if event in _METADATA_EVENTS:
            path = f"/proc/self/fd/{args[0]}" if isinstance(args[0], int) else os.fsdecode(args[0])
            if not os.path.join(os.path.realpath(path), "").startswith(inside):
                raise PermissionError(13, "Permission denied", path)

    if hasattr(sys, "addaudithook"):
        sys.addaudithook(check)
        return

    def guarded(event: str, function: Any) -> Any:
        def call(path: Any, *args: Any, **kwargs: Any) -> Any:
            check(event, (path,))
            return function(path, *args, **kwargs)

        return call

    for event in _METADATA_EVENTS:
        setattr(os, event[3:], guarded(event, getattr(os, event[3:])))
