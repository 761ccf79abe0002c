"""Finds the files that a run wrote, which a second run would write again."""

import itertools
import os
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

MOST_SCANNED = 50_000
_HARMLESS = {
    "__pycache__",
    ".git",
    ".cache",
    ".ipynb_checkpoints",
    ".triton",
    ".nv",
    "node_modules",
    "shapebisect-out",
}


def files_written(project: Path, noted: Iterable[str], since: float, ours: Path) -> list[Path]:
    """What the probe saw opened for writing, and whatever else changed in the project."""
    project, temporary = project.resolve(), Path(tempfile.gettempdir()).resolve()
    found = []
    for path in dict.fromkeys(
        map(Path.resolve, [*map(Path, noted), *itertools.islice(_files(project), MOST_SCANNED)])
    ):
        inside = path.is_relative_to(project) and project != temporary
        parts = path.relative_to(project).parts if inside else path.parts
        scratch = not inside and (path.is_relative_to(temporary) or parts[1:2] in (("dev",), ("proc",)))
        if scratch or path.is_relative_to(ours.resolve()) or not _HARMLESS.isdisjoint(parts):
            continue
        try:
            status = path.stat()
        except OSError:
            continue
        # Not the file that the tool's own output is redirected to.
        if status.st_mtime >= since - 0.02 and not any(os.path.samestat(status, it) for it in _streams()):
            found.append(path)
    return found


def _streams() -> list[os.stat_result]:
    try:
        return [os.fstat(1), os.fstat(2)]
    except OSError:
        return []


def _files(project: Path) -> Iterator[Path]:
    for folder, folders, files in os.walk(project):
        if "pyvenv.cfg" in files or ".running" in files:  # an environment, or another run's result
            folders.clear()
            continue
        folders[:] = [name for name in folders if name not in _HARMLESS]
        yield from (Path(folder, name) for name in files)
