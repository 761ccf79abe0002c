"""Where there are no overlays: a copy of the project's small files, with links to all the rest."""

from __future__ import annotations

import collections
import contextlib
import os
import shutil

from ..places import is_under

MOST_ENTRIES, MOST_IN_A_FOLDER = 10_000, 1_000
LARGEST_FILE, MOST_BYTES = 1 << 20, 64 << 20


def mirrored(path: str, scratch: str) -> str:
    return os.path.join(scratch, os.path.splitdrive(path)[1].lstrip(os.sep))


def mirror(project: str, scratch: str, needed: list[str], since: float) -> None:
    """Also copied are the paths `needed`, and whatever has changed `since`: the program writes to that."""
    entries_left, bytes_left = MOST_ENTRIES, MOST_BYTES
    # From the very top, so that `../data` leads where it did.
    folders = collections.deque([os.path.splitdrive(project)[0] + os.sep])
    while folders:
        folder = folders.popleft()
        os.makedirs(mirrored(folder, scratch), exist_ok=True)
        for path in _entries(folder, needed):
            inside, copy = is_under(folder, project), mirrored(path, scratch)
            entries_left -= inside
            is_needed = any(is_under(other, path) for other in needed)
            with contextlib.suppress(OSError):
                if not inside and not is_needed:
                    os.symlink(path, copy)
                elif os.path.islink(path):
                    os.symlink(os.readlink(path), copy)
                elif os.path.isdir(path) and (is_needed or (entries_left > 0 and _is_worth_copying(path))):
                    folders.append(path)
                elif os.path.isfile(path) and (is_needed or os.path.getmtime(path) >= since):
                    shutil.copy2(path, copy)
                elif os.path.isfile(path) and os.path.getsize(path) <= min(LARGEST_FILE, bytes_left):
                    bytes_left -= os.path.getsize(path)
                    shutil.copy2(path, copy)
                else:
                    os.symlink(path, copy)


def _entries(folder: str, needed: list[str]) -> list[str]:
    try:
        names = set(os.listdir(folder))
    except OSError:  # as on clusters, where /home may be entered but not listed
        names = {os.path.relpath(path, folder).split(os.sep)[0] for path in needed} - {os.curdir, os.pardir}
    return [os.path.join(folder, name) for name in sorted(names)]


def _is_worth_copying(folder: str) -> bool:
    names = os.listdir(folder)
    is_tool_made = os.path.basename(folder) in (".git", "node_modules") or "pyvenv.cfg" in names
    return not is_tool_made and len(names) <= MOST_IN_A_FOLDER
