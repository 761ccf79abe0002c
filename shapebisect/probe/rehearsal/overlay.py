"""Gives this process its own view of the user's folders, with Linux's namespaces and overlayfs.

Every path reads as it did, and whatever is written, renamed or deleted changes only the scratch folder.
"""

from __future__ import annotations

import contextlib
import ctypes
import errno
import os
import shutil
import socket
import struct
import sys
import time
from typing import Any, Callable

# From linux/sched.h, linux/mount.h and linux/sockios.h.
_NEW_MOUNTS, _NEW_USERS, _NEW_NETWORK = 0x20000, 0x10000000, 0x40000000
_BIND, _RECURSIVE, _PRIVATE = 1 << 12, 1 << 14, 1 << 18
_SET_INTERFACE_FLAGS, _UP = 0x8914, 1
_THREAD_EXIT_SECONDS = 1.0


def _call(name: str, *args: Any) -> None:
    if getattr(ctypes.CDLL(None, use_errno=True), name)(*args):
        raise OSError(ctypes.get_errno(), f"{name}: {os.strerror(ctypes.get_errno())}")


def _mount(source: str, target: str, kind: str = "", flags: int = 0, options: str = "") -> None:
    _call("mount", *map(os.fsencode, (source, target, kind)), ctypes.c_ulong(flags), os.fsencode(options))


def _held(folder: str) -> str:
    """A name for the folder that no later mount hides, and that holds no comma or colon."""
    return f"/proc/self/fd/{os.open(folder, os.O_PATH)}"


def isolate() -> bool:
    """Take mounts of our own, and a network with nothing in it but ourselves. False if that is forbidden."""
    if sys.platform != "linux":
        return False
    try:
        try:
            _call("unshare", _NEW_MOUNTS | _NEW_NETWORK)
        except PermissionError:
            _isolate_unprivileged()
        # Or our mounts would appear to every other process too.
        _mount("none", "/", flags=_RECURSIVE | _PRIVATE)
        with socket.socket() as handle:
            _call("ioctl", handle.fileno(), _SET_INTERFACE_FLAGS, struct.pack("16sh22x", b"lo", _UP))
    except OSError:
        return False
    return True


def _isolate_unprivileged() -> None:
    user, group = os.geteuid(), os.getegid()
    # Only a process with one thread may do this, and the runner's watchdog may still be on its way out.
    deadline = time.monotonic() + _THREAD_EXIT_SECONDS
    while len(os.listdir("/proc/self/task")) > 1 and time.monotonic() < deadline:
        time.sleep(0.001)
    _call("unshare", _NEW_USERS | _NEW_MOUNTS | _NEW_NETWORK)
    settings = {"setgroups": "deny", "uid_map": f"{user} {user} 1", "gid_map": f"{group} {group} 1"}
    for name, text in settings.items():
        with open(f"/proc/self/{name}", "w") as file:
            file.write(text)


def overlay(folders: list[str], scratch: str, kept: list[str]) -> list[str]:
    """Only after `isolate`. Returns the folders that took an overlay. Those `kept` stay the real ones."""
    layers, real = _held(scratch), {folder: _held(folder) for folder in kept}
    done = []
    for number, folder in enumerate(folders):
        upper, work = f"{layers}/upper-{number}", f"{layers}/work-{number}"
        with contextlib.suppress(OSError):  # not every file system can lie under an overlay
            os.mkdir(upper)
            os.mkdir(work)
            # Without `volatile`, the end of the process waits until the whole disk is flushed.
            options = f"lowerdir={_held(folder)},upperdir={upper},workdir={work},userxattr,volatile"
            _mount("overlay", folder, "overlay", options=options)
            done.append(folder)
        # The kernel leaves folders there that not even their owner could empty.
        for inner in ("work", "work/incompat", "work/incompat/volatile"):
            with contextlib.suppress(OSError):
                os.chmod(f"{work}/{inner}", 0o700)
    for folder, held in real.items():
        _mount(held, folder, flags=_BIND)
    for name in ("rename", "replace"):
        setattr(os, name, _or_copying(getattr(os, name)))
    return done


def _or_copying(rename: Callable[..., None]) -> Callable[..., None]:
    """An overlay cannot rename a folder that was there before it, nor a file into another overlay."""

    def renaming(source: Any, target: Any, **relative_to: Any) -> None:
        try:
            rename(source, target, **relative_to)
        except OSError as error:
            if error.errno != errno.EXDEV or any(relative_to.values()):
                raise
            if os.path.isdir(source):
                with contextlib.suppress(FileNotFoundError):
                    os.rmdir(target)
                shutil.copytree(source, target, symlinks=True)
                shutil.rmtree(source)
            else:
                shutil.copyfile(source, target, follow_symlinks=False)
                os.remove(source)

    return renaming
