"""Throwaway environments, one for each release of torch, kept in a cache."""

import hashlib
import json
import os
import shutil
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

from packaging.version import Version

from shapebisect.model.errors import UserError
from shapebisect.versions.uv import InstallError, Python, Uv, interpreter_of

_FIRST_FOR_NUMPY_2 = (2, 3)


def cache_folder() -> Path:
    base = os.environ.get("XDG_CACHE_HOME") or os.environ.get("LOCALAPPDATA") or Path.home() / ".cache"
    return Path(base, "shapebisect", "versions").absolute()


class Environments:
    def __init__(self, uv: Uv, extras: Sequence[str], numpy: bool, tell: Callable[[str], None]) -> None:
        self._uv, self._extras, self._numpy, self._tell = uv, sorted(extras), numpy, tell

    def latest(self) -> Version:
        found = [version for python in self._uv.pythons if (version := self._uv.newest("", python))]
        if not found:
            raise InstallError("the index has no wheel of torch for this machine")
        return Version(max(found).public)

    def between(self, low: Version, high: Version) -> list[Version]:
        """The releases strictly between two that some Python here can install, oldest first."""
        found: list[Version] = []
        for python in self._uv.pythons:
            while True:
                specifier = ",".join([f">{low.public}", f"<{high.public}", *(f"!={each}" for each in found)])
                version = self._uv.newest(specifier, python)
                # A project's overrides can make uv answer with what was not asked for.
                if version is None or Version(version.public) in found or not low < version < high:
                    break
                found.append(Version(version.public))
        return sorted(found)

    def python_with(self, torch: Version) -> Path:
        requirements = [f"torch=={torch}", *self._extras]
        if self._numpy:
            requirements.append("numpy<2" if torch.release < _FIRST_FOR_NUMPY_2 else "numpy")
        digest = hashlib.sha256(json.dumps([requirements, self._uv.origin]).encode()).hexdigest()[:8]
        folder = cache_folder() / f"torch-{torch}-{digest}"
        # Also false when the Python that it was made from has since been removed.
        if not interpreter_of(folder).exists():
            python = self._python_for(torch)
            self._tell(f"Installing torch {torch} for Python {python.version}")
            self._build(folder, python, requirements)
        return interpreter_of(folder)

    def _python_for(self, torch: Version) -> Python:
        for python in self._uv.pythons:
            if found := self._uv.newest(f"=={torch}", python):
                if Version(found.public) != Version(torch.public):
                    raise InstallError(f"uv's settings override torch to {found}")
                return python
        tried = ", ".join(sorted((python.version for python in self._uv.pythons), key=Version))
        raise InstallError(f"the index has no wheel of it for Python {tried}")

    def _build(self, folder: Path, python: Python, requirements: Sequence[str]) -> None:
        """Built aside and renamed, so that an interrupted install is never taken for a whole one."""
        try:
            folder.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(prefix="unfinished-", dir=folder.parent) as aside:
                self._uv.build(Path(aside, "venv"), python, requirements)
                if not interpreter_of(folder).exists():  # Else another run was faster.
                    shutil.rmtree(folder, ignore_errors=True)
                    Path(aside, "venv").rename(folder)
        except OSError as error:
            if not interpreter_of(folder).exists():
                raise UserError(f"cannot write to {folder.parent}: {error.strerror}") from error
