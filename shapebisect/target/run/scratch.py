"""The folder that a program runs in, and what it may touch outside of it."""

import contextlib
import ctypes
import functools
import getpass
import os
import re
import shutil
import sys
import tempfile
from pathlib import Path

from shapebisect.model.errors import UserError
from shapebisect.model.outcome import NOTES, Program

_LANDLOCK_CREATE_RULESET = 444


@functools.cache
def can_confine() -> bool:
    """Whether this kernel has Landlock, by asking for its version."""
    return sys.platform == "linux" and bool(
        ctypes.CDLL(None).syscall(_LANDLOCK_CREATE_RULESET, None, 0, 1) > 0
    )


def new_root() -> Path:
    try:
        return Path(tempfile.mkdtemp(prefix="shapebisect-")).resolve()
    except OSError as error:
        raise UserError(f"cannot make a temporary folder: {error.strerror}") from error


def lay_out(program: Program, folder: Path) -> None:
    try:
        for name, content in (("repro.py", program.source.encode(errors="replace")), *program.files):
            path = folder / name
            if Path(name).is_absolute() or ".." in Path(name).parts:
                raise UserError(f"{name}: a repro's files must lie inside its folder")
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)
    except OSError as error:
        raise UserError(f"cannot write to {folder.parent}: {error.strerror}") from error


def read_notes(folder: Path) -> bytes:
    try:
        return (folder / NOTES).read_bytes()
    except OSError:
        return b""


def remove(folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)


def compile_variables(cache: Path) -> dict[str, str]:
    # A pool of compile workers takes longer to start than a repro's one kernel takes to build.
    return {"TORCHINDUCTOR_CACHE_DIR": str(cache), "TORCHINDUCTOR_COMPILE_THREADS": "1"}


def writable(program: Program, *folders: Path) -> list[str]:
    """Where a confined program may write; nothing if it is not to be confined, or cannot be."""
    if not (program.confined and can_confine()):
        return []
    allowed = list(folders)
    if "compile" in program.source:
        # Inductor keeps its precompiled headers here, whatever its cache is.
        with contextlib.suppress(OSError, KeyError):
            user = re.sub(r'[\\/:*?"<>|]', "_", getpass.getuser())
            headers = Path(tempfile.gettempdir(), f"torchinductor_{user}", "precompiled_headers")
            headers.mkdir(parents=True, exist_ok=True)
            allowed.append(headers)
    return [os.fspath(folder) for folder in allowed]


def needs_network(program: Program) -> bool:
    """A process group connects over TCP, even to itself."""
    return "init_process_group" in program.source
