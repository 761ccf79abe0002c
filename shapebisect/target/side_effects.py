"""Finds whether a run wrote files, which a second run would write again. When in doubt, it did.

The file system says what changed in the project. For anywhere else, Linux counts the bytes that the run
wrote, and whatever caches, temporary files and the run's own output do not account for went somewhere.
"""

import contextlib
import itertools
import json
import mmap
import os
import re
import stat
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

import psutil

from shapebisect.model.launch import Launch
from shapebisect.probe.protocol import WRITES_FILE, Writes

ELSEWHERE = "files outside the project"
UNKNOWN = "files, for all that this system can tell"
MOST_SCANNED = 50_000
_CACHES = {"__pycache__", ".cache", ".ipynb_checkpoints", ".triton", ".nv"}
_NOT_SCANNED = {".git", "node_modules", "shapebisect-out"}
_SYSTEM = (Path("/dev"), Path("/proc"), Path("/sys"))
_STRING = re.compile(r"""["']([^"'\n\0{]{1,200})["'{]""")
_METADATA_BYTES = 48 * 1024


class WriteWatch:
    """Made as a run starts, and asked once it has ended. `scratch` is the folder that the probe writes to."""

    def __init__(self, launch: Launch, scratch: Path) -> None:
        self._launch, self._scratch = launch, scratch
        self._project = launch.cwd.resolve()
        self._temporary = Path(tempfile.gettempdir()).resolve()
        self._streams = self._output_files()
        # The report starts empty. Its time is by the file system's clock, which is coarser than ours.
        (scratch / WRITES_FILE).write_bytes(b"")
        self._since = _changed_at((scratch / WRITES_FILE).stat())

    def written(self, sources: Iterable[str], ours: Path) -> tuple[str, ...]:
        """What completes "The script wrote ...". Nothing in the folder `ours` counts."""
        writes = self._reported()
        # Either count alone is too high: one has pipes and terminals in it, the other mere reading.
        wrote = writes is None or min(writes["sent"], writes["stored"]) > 0
        changed = self._changed_in_project()
        if writes is not None:
            changed += self._changed(map(Path, writes["open"]))
        if wrote:
            changed += self._changed(self._files_named(sources))
        theirs = {path for path in changed if self._is_theirs(path, ours.resolve())}
        if theirs:
            return tuple(sorted(path.name for path in theirs))
        if writes is None:
            return (UNKNOWN,)
        return (ELSEWHERE,) if wrote and self._is_unexplained(writes) else ()

    def _reported(self) -> Writes | None:
        try:
            writes: Writes = json.loads((self._scratch / WRITES_FILE).read_bytes())
        except (OSError, ValueError):
            return None
        return writes

    def _changed_in_project(self) -> list[Path]:
        """The files, and the folders whose change no new entry explains: something was deleted there."""
        entries = itertools.islice(_entries(self._project, _NOT_SCANNED | _CACHES), MOST_SCANNED)
        changed = self._changed([self._project, *entries])
        explained = {path.parent for path in changed}
        return [path for path in changed if path not in explained]

    def _is_theirs(self, path: Path, ours: Path) -> bool:
        inside = path.is_relative_to(self._project) and self._project != self._temporary
        parts = path.relative_to(self._project).parts if inside else path.parts
        scratch = not inside and any(map(path.is_relative_to, (self._temporary, *_SYSTEM)))
        if path.is_relative_to(ours) or (path != self._project and ours.is_relative_to(path)):
            return False
        if scratch or not (_CACHES | _NOT_SCANNED).isdisjoint(parts):
            return False
        with contextlib.suppress(OSError):
            return _identity(path.stat()) not in self._streams
        return True

    def _files_named(self, sources: Iterable[str]) -> Iterator[Path]:
        """In and just below the places that the program's strings, arguments and variables name."""
        strings = {string for source in sources for string in _STRING.findall(source)}
        strings |= {argument.rpartition("=")[2] for argument in self._launch.args}
        strings |= {os.environ[string] for string in strings if string in os.environ}
        places = {
            Path(os.path.realpath(base / os.path.expanduser(string)))
            for string in strings
            for base in (self._project, self._project.parent)
        }
        # A string such as "/" or ".." stands for too much that other programs write to.
        for place in places - {self._project, *self._project.parents}:
            with contextlib.suppress(OSError):
                below = itertools.chain([place], place.glob("*"), place.glob("*/*"))
                yield from filter(os.path.isfile, itertools.islice(below, MOST_SCANNED))

    def _is_unexplained(self, writes: Writes) -> bool:
        sizes = [size - self._streams.get(file, 0) for file, size in self._output_files().items()]
        sizes += [status.st_size for status in self._changed(self._harmless_files()).values()]
        overhead = mmap.PAGESIZE * len(sizes) + self._metadata_overhead() * (1 + len(sizes))
        return writes["sent"] > sum(sizes) and writes["stored"] > sum(sizes) + overhead

    def _metadata_overhead(self) -> int:
        """A file system without a journal also counts its own blocks, as for a folder that came and went."""
        process = psutil.Process()
        before = process.io_counters().write_bytes
        tempfile.mkdtemp(dir=self._scratch)
        return _METADATA_BYTES if process.io_counters().write_bytes > before else 0

    def _harmless_files(self) -> Iterator[Path]:
        others = (path for path in self._temporary.glob("*") if not path.name.startswith("shapebisect-"))
        temporary = self._changed(others)
        named = [os.environ.get(name) for name in ("TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR")]
        caches = [
            *map(Path, filter(None, named)),
            *self._temporary.glob("torchinductor_*"),
            *(Path.home() / name for name in (".triton", ".nv", ".cache/torch", ".cache/huggingface")),
        ]
        yield from temporary
        yield from self._scratch.glob("child-*.capture")
        for folder in (*temporary, *caches):
            if not self._project.is_relative_to(folder):
                yield from itertools.islice(_entries(folder, _NOT_SCANNED), MOST_SCANNED)

    def _changed(self, paths: Iterable[Path]) -> dict[Path, os.stat_result]:
        return {path: status for path, status in _statuses(paths) if _changed_at(status) > self._since}

    def _output_files(self) -> dict[tuple[int, int], int]:
        """The size of each regular file that the run's output is redirected to."""
        sizes = {}
        for stream in (1, 2, self._launch.log or os.devnull):
            with contextlib.suppress(OSError):
                status = os.stat(stream)
                if stat.S_ISREG(status.st_mode):
                    sizes[_identity(status)] = status.st_size
        return sizes


def _changed_at(status: os.stat_result) -> float:
    """A rename or a copy keeps the time of the last write. Windows has no other."""
    return status.st_mtime if os.name == "nt" else status.st_ctime


def _identity(status: os.stat_result) -> tuple[int, int]:
    return status.st_dev, status.st_ino


def _statuses(paths: Iterable[Path]) -> Iterator[tuple[Path, os.stat_result]]:
    for path in paths:
        with contextlib.suppress(OSError):
            yield path, path.stat()


def _entries(top: Path, skipped: set[str]) -> Iterator[Path]:
    for folder, folders, files in os.walk(top):
        if "pyvenv.cfg" in files or ".running" in files:  # an environment, or another run's result
            folders.clear()
            continue
        yield from (Path(folder, name) for name in (*files, *folders))
        folders[:] = [name for name in folders if name not in skipped]
