"""Copies the small files and folders that a program names into `data/`, so that it runs anywhere."""

import dataclasses
import itertools
import os
from collections.abc import Sequence
from pathlib import Path

import libcst as cst

from shapebisect.reduce.source.draft import Draft
from shapebisect.syntax.tree import find

_MOST_BYTES, _MOST_FILES = 4 << 20, 200


def with_data(draft: Draft, folders: Sequence[Path]) -> Draft | None:
    """A relative path is looked for in each of the folders. None if there is nothing to take, or too much."""
    changes, files = {}, dict(draft.files)
    for literal in find(draft.module, cst.SimpleString):
        name = literal.evaluated_value
        if not isinstance(name, str) or not name.strip("./"):
            continue
        paths = [Path(name)] if os.path.isabs(name) else [folder / name for folder in folders]
        if found := next(filter(None, map(_small_files, paths)), None):
            own = Path(os.path.normpath(name))
            home = own if own.parts[:1] == ("data",) else Path("data", own.name.strip("."))
            files.update({(home / relative).as_posix(): content for relative, content in found.items()})
            ending = "/" if name.endswith("/") else ""
            changes[literal] = cst.SimpleString(repr(home.as_posix() + ending))
    edited = draft.edited(changes)
    if edited is None or len(files) == len(draft.files) or sum(map(len, files.values())) > _MOST_BYTES:
        return None
    return dataclasses.replace(edited, files=tuple(files.items()))


def _small_files(path: Path) -> dict[str, bytes]:
    found: list[Path] = []
    try:
        for file in filter(Path.is_file, itertools.chain([path], path.rglob("*"))):
            found.append(file)
            if len(found) > _MOST_FILES or sum(one.stat().st_size for one in found) > _MOST_BYTES:
                return {}
        return {file.relative_to(path).as_posix(): file.read_bytes() for file in sorted(found)}
    except (OSError, ValueError):
        return {}
