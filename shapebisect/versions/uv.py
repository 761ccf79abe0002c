"""The uv commands that find, and install, a release of torch."""

import functools
import json
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from packaging.version import Version

from shapebisect.model.errors import UserError
from shapebisect.report.markdown import one_line
from shapebisect.target.interpreter import install_extra
from shapebisect.versions.index import index_settings

_QUERY_SECONDS = 300
_INSTALL_SECONDS = 3600  # A CUDA build is several gigabytes.
_OLDEST_MINOR = 7
# uv takes a refusal for an empty index, and names it only in a hint.
_REFUSED = re.compile("401 Unauthorized|403 Forbidden")


class InstallError(Exception):
    """uv failed. The message is its reason, in one line."""


@dataclass(frozen=True)
class Python:
    version: str
    """Such as `3.11`."""
    request: str
    """A path, or the version for uv to download."""


class Uv:
    def __init__(self, cpu: bool) -> None:
        self._program = _find_uv()
        index = index_settings()
        self._variables = {**os.environ, **index.variables, "NO_COLOR": "1", "UV_NO_CONFIG": "1"}
        self._variables.pop("UV_CONFIG_FILE", None)
        # Wheels only: building an old source release would run its setup.py, and fail.
        self._flags = [*index.flags, "--only-binary", "torch", "--no-sources"]
        self._flags += ["--torch-backend", "cpu"] if cpu else []

    @property
    def origin(self) -> list[str]:
        """The settings that decide which build a version stands for."""
        names = ("UV_DEFAULT_INDEX", "UV_INDEX", "UV_INDEX_URL", "UV_EXTRA_INDEX_URL", "UV_FIND_LINKS")
        return [*self._flags, *(self._variables.get(name, "") for name in (*names, "UV_TORCH_BACKEND"))]

    def newest(self, specifier: str, python: Python) -> Version | None:
        """The newest such release with a wheel for this Python. Only the index's list is fetched."""
        command = ["pip", "compile", "-", "--no-deps", "--no-header", "--no-annotate", *self._flags]
        command += ["--python", sys.executable, "--python-version", python.version]
        try:
            pinned = re.search(r"^torch==(\S+)", self._run(command, stdin=f"torch{specifier}"), re.M)
        except InstallError as error:
            if refusal := _REFUSED.search(str(error)):
                raise InstallError(
                    f"the index refused the request ({refusal[0]}): check its credentials"
                ) from None
            if "No solution found" in str(error):
                return None
            raise
        return Version(pinned[1]) if pinned else None

    def build(self, folder: Path, python: Python, requirements: Sequence[str]) -> None:
        self._run(["venv", "--no-project", "--relocatable", "--python", python.request, str(folder)])
        install = ["pip", "install", "--python", str(interpreter_of(folder)), *self._flags, *requirements]
        self._run(install, seconds=_INSTALL_SECONDS)

    @functools.cached_property
    def pythons(self) -> list[Python]:
        """One of each version: ours, then those installed, then those that uv can download; newest first."""
        found = {sys.version_info[1]: sys.executable}
        for each in json.loads(self._run(["python", "list", "--output-format", "json"])):
            plain = each["implementation"] == "cpython" and each["variant"] == "default"
            if plain and re.fullmatch(r"3\.\d+\.\d+", each["version"]):
                minor = each["version_parts"]["minor"]
                found[minor] = found.get(minor) or each["path"] or ""
        # uv sees only the versions that pyenv has made active.
        pyenv = Path(os.environ.get("PYENV_ROOT") or Path.home() / ".pyenv")
        for path in sorted(pyenv.glob("versions/3.*/bin/python")):
            if named := re.fullmatch(r"3\.(\d+)\.\d+", path.parent.parent.name):
                found[int(named[1])] = found.get(int(named[1])) or str(path)
        order = sorted(found, key=lambda minor: (minor != sys.version_info[1], not found[minor], -minor))
        return [
            Python(f"3.{minor}", found[minor] or f"3.{minor}") for minor in order if minor >= _OLDEST_MINOR
        ]

    def _run(self, arguments: list[str], stdin: str = "", seconds: float = _QUERY_SECONDS) -> str:
        try:
            done = subprocess.run(
                [self._program, *arguments],
                input=stdin,
                env=self._variables,
                capture_output=True,
                encoding="utf-8",
                errors="replace",
                timeout=seconds,
            )
        except subprocess.TimeoutExpired as error:
            raise InstallError(f"uv did not end in {seconds:g} s") from error
        except OSError as error:
            raise InstallError(f"cannot run uv: {error.strerror}") from error
        if done.returncode:
            # Progress and warnings come first. Older releases of uv draw a cross in place of the word.
            reason = re.split("(?m)^ *(?:error:|\u00d7) ", done.stderr, maxsplit=1)[-1]
            raise InstallError(one_line(reason) or f"uv exited with status {done.returncode}")
        return done.stdout


def interpreter_of(environment: Path) -> Path:
    return environment / ("Scripts/python.exe" if os.name == "nt" else "bin/python")


def _find_uv() -> str:
    try:
        from uv import find_uv_bin

        return find_uv_bin()
    except (ImportError, FileNotFoundError):
        if found := shutil.which("uv"):
            return found
    raise UserError(f"--torch and --bisect need uv: {install_extra('versions')}")
