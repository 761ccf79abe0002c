"""Finds what the job is to run."""

import os
from collections.abc import Iterator
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath

from shapebisect.ci.settings import Exclusion, Settings
from shapebisect.model.errors import UserError
from shapebisect.report.markdown import one_line

_NOT_THE_USERS = {"node_modules", "site-packages", "shapebisect-out", "__MACOSX"}
_ENVIRONMENT_MARKS = ("pyvenv.cfg", "conda-meta")


def discover(settings: Settings) -> list[str]:
    """Every file of the job, before sharding, in an order that is the same on every machine."""
    names: dict[str, str] = {}
    for path in settings.paths:
        if not path.exists():
            raise UserError(one_line(f"{path}: there is no such file or folder"))
        for file in _notebooks(path, settings.exclude) if path.is_dir() else [path]:
            if not _excluded(file, settings.exclude):
                # A link's target runs in another folder, so it is another notebook.
                names.setdefault(os.path.join(file.parent.resolve(), file.name), relative(file))
    if not names:
        where = ", ".join(map(str, settings.paths)) or "no path"
        but = " that is not excluded" if settings.exclude else ""
        raise UserError(one_line(f"nothing to run: found no notebook{but} under {where}"))
    return sorted(names.values())


def relative(path: Path, root: Path = Path()) -> str:
    try:
        return Path(os.path.relpath(path, root)).as_posix()
    except ValueError:  # On another drive.
        return path.as_posix()


def _notebooks(top: Path, exclusions: tuple[Exclusion, ...]) -> Iterator[Path]:
    def refuse(error: OSError) -> None:
        # Passing over it would pass the notebooks in it.
        raise UserError(one_line(f"{error.filename}: {error.strerror}; --exclude leaves it out"))

    for parent, folders, files in os.walk(top, onerror=refuse):
        folders[:] = [name for name in folders if _searched(Path(parent, name), exclusions)]
        for name in files:
            if name.lower().endswith(".ipynb") and not name.startswith("."):
                yield Path(parent, name)


def _searched(folder: Path, exclusions: tuple[Exclusion, ...]) -> bool:
    if folder.name.startswith(".") or folder.name in _NOT_THE_USERS or _excluded(folder, exclusions):
        return False
    return not any(os.path.exists(folder / mark) for mark in _ENVIRONMENT_MARKS)


def _excluded(path: Path, exclusions: tuple[Exclusion, ...]) -> bool:
    for exclusion in exclusions:
        inside = PurePosixPath(relative(path, exclusion.root))
        names = [*map(str, (inside, *inside.parents[:-1])), *inside.parts]
        written = Path(exclusion.pattern)
        pattern = relative(written, exclusion.root) if written.is_absolute() else written.as_posix()
        # As in .gitignore, `**/` may stand for no folder at all.
        patterns = {pattern, pattern.replace("**/", "")}
        if pattern in names or any(fnmatchcase(name, form) for name in names for form in patterns):
            return True
    return False
