"""Tells the user's code from everyone else's, and names its lines."""

from __future__ import annotations

import dis
import glob
import itertools
import json
import os
import sys
import sysconfig
import tokenize
from types import CodeType, FrameType, ModuleType
from typing import TYPE_CHECKING, Any, Dict, Iterator

from .protocol import PlaceEntry

if TYPE_CHECKING:
    from .frames import Frames

    Site = tuple[CodeType, int]
    """A code object and the offset of an instruction in it. Lines are looked up only at the end."""

MACHINERY, LIBRARY, USER = 0, 1, 2
PROBE_FOLDER = os.path.dirname(os.path.realpath(__file__))


def is_under(path: str, folder: str) -> bool:
    return path == folder or path.startswith(folder.rstrip(os.sep) + os.sep)


def line_of(site: Site) -> int:
    code, offset = site
    lines = [line for start, line in dis.findlinestarts(code) if start <= offset and line]
    return lines[-1] if lines else code.co_firstlineno


def project_roots(cwd: str, script: str | None) -> list[str]:
    """For the script's folder and the working one: the nearest with a `.git` or `pyproject.toml`."""
    roots = []
    for start in [
        os.path.realpath(cwd),
        *([os.path.dirname(os.path.realpath(os.path.join(cwd, script)))] if script else []),
    ]:
        folder = start
        while not any(os.path.exists(os.path.join(folder, mark)) for mark in (".git", "pyproject.toml")):
            folder, below = os.path.dirname(folder), folder
            if folder == below:
                folder = start
                break
        roots.append(folder)
    return roots


def _editable_installs() -> Iterator[str]:
    for entry in sys.path:
        for record in glob.glob(os.path.join(glob.escape(entry), "*.dist-info", "direct_url.json")):
            try:
                with open(record, encoding="utf-8") as file:
                    origin = json.load(file)
            except (OSError, ValueError):
                continue
            if origin.get("dir_info", {}).get("editable"):
                from urllib.parse import urlparse
                from urllib.request import url2pathname

                folder = os.path.realpath(url2pathname(urlparse(origin["url"]).path))
                if not is_under(PROBE_FOLDER, folder):
                    yield folder


class Places(Dict[str, int]):
    """Maps a file name to whose code it is: a dict, because every frame of every op looks here."""

    def __init__(self, cwd: str, script: str | None, own: list[str]) -> None:
        self.cwd = os.path.realpath(cwd)
        self.roots = project_roots(cwd, script) + list(_editable_installs())
        self._own = own
        self._installed = [os.path.realpath(sysconfig.get_path(name)) for name in ("stdlib", "scripts")]
        self._aliases: dict[int | str, tuple[str, int, object]] = {}
        self._texts: dict[str, str] = {}

    def __missing__(self, filename: str) -> int:
        self[filename] = owner = self._owner(filename)
        return owner

    def _owner(self, filename: str) -> int:
        if filename.startswith("<"):
            return MACHINERY
        path = os.path.realpath(filename)
        torch_file = getattr(sys.modules.get("torch"), "__file__", None)
        if is_under(path, PROBE_FOLDER) or (
            torch_file and is_under(path, os.path.dirname(os.path.realpath(torch_file)))
        ):
            return MACHINERY
        parts = path.split(os.sep)
        if any(name in parts or name + ".py" in parts for name in self._own):
            return USER
        if "site-packages" in parts or "dist-packages" in parts:
            return LIBRARY
        if any(is_under(path, folder) for folder in self._installed):
            return MACHINERY
        return USER if os.path.isfile(path) and any(is_under(path, root) for root in self.roots) else LIBRARY

    def alias(self, code: CodeType, key: str, offset: int = 0) -> None:
        """Line N of this code, and of the code nested in it, is line N + offset of the source `key`."""
        self[code.co_filename] = USER
        self._aliases[id(code)] = (key, offset, code)
        for constant in code.co_consts:
            if isinstance(constant, CodeType):
                self.alias(constant, key, offset)

    def alias_file(self, filename: str, key: str, offset: int = 0) -> None:
        self[filename] = USER
        self._aliases[filename] = (key, offset, None)

    def add_source(self, key: str, text: str) -> None:
        self._texts[key] = text

    def source_of(self, code: CodeType) -> tuple[str, int]:
        """The key of the source that holds this code, and what to add to its line numbers."""
        alias = self._aliases.get(id(code)) or self._aliases.get(code.co_filename)
        return alias[:2] if alias else (self.relative(code.co_filename), 0)

    def relative(self, filename: str) -> str:
        try:
            return os.path.relpath(os.path.realpath(filename), self.cwd).replace(os.sep, "/")
        except ValueError:  # on another Windows drive
            return filename

    def text(self, key: str) -> str:
        if key not in self._texts:
            try:
                with tokenize.open(os.path.join(self.cwd, key)) as file:
                    self._texts[key] = file.read()
            except (OSError, SyntaxError, ValueError):
                return ""
        return self._texts[key]

    def place(self, code: CodeType, line: int) -> PlaceEntry:
        key, offset = self.source_of(code)
        line += offset
        file, mark, cell = key.rpartition("#")
        in_cell = bool(mark) and cell.isdigit()
        return {
            "file": file if in_cell else key,
            "line": line,
            "cell": int(cell) if in_cell else None,
            "text": "".join(self.text(key).split("\n")[line - 1 : line]).strip(),
            "function": code.co_name,
        }

    def place_at(self, site: Site) -> PlaceEntry:
        """With the span of the expression that was running, which Python knows from 3.11."""
        code, offset = site
        place = self.place(code, line_of(site))
        if hasattr(code, "co_positions"):
            first, last, start, end = next(itertools.islice(code.co_positions(), offset // 2, None))
            if first is not None and last is not None and start is not None and end is not None:
                shift = self.source_of(code)[1]
                place["span"] = [first + shift, start, last + shift, end]
        return place

    def user_stack(self, sites: list[Site]) -> list[PlaceEntry]:
        return [self.place_at(site) for site in sites if self[site[0].co_filename] == USER]

    def sites(self, frame: FrameType | None) -> list[Site]:
        """The nearest frame outside torch, then the user's frames, innermost first."""
        found: list[Site] = []
        while frame is not None:
            code = frame.f_code
            owner = self[code.co_filename]
            if owner == USER or (owner and not found):
                found.append((code, frame.f_lasti))
            frame = frame.f_back
        return found

    def sites_among(self, frames: Frames) -> list[Site]:
        """`sites`, for frames that may have moved on since."""
        outside = [(it.f_code, offset) for it, offset in reversed(frames) if self[it.f_code.co_filename]]
        return outside[:1] + [site for site in outside[1:] if self[site[0].co_filename] == USER]

    def nearest_outside_torch(self, frame: FrameType) -> FrameType:
        while not self[frame.f_code.co_filename] and frame.f_back is not None:
            frame = frame.f_back
        return frame

    def sources(self) -> dict[str, str]:
        """The text of every module of the user's that was imported, and of every cell."""
        for module in list(sys.modules.values()):
            # Not getattr: a lazy module would import all that it stands for.
            names = (
                ModuleType.__getattribute__(module, "__dict__")
                if issubclass(type(module), ModuleType)
                else {}
            )
            filename: Any = names.get("__file__")
            installed = not isinstance(filename, str) or ("-packages" in filename and not self._own)
            if not installed and filename.endswith(".py") and self[filename] == USER:
                self.text(self.relative(filename))
        return {key: text for key, text in self._texts.items() if self._is_users(key)}

    def _is_users(self, key: str) -> bool:
        return "#" in key or bool(self[os.path.join(self.cwd, key)] == USER)
