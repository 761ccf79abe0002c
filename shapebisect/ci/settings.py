"""The job's options: its flags, over the defaults under `[tool.shapebisect]`."""

import math
import os
import re
import sys
from collections.abc import Mapping
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

from shapebisect.model.errors import UserError

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib


@dataclass(frozen=True)
class Exclusion:
    pattern: str
    root: Path


@dataclass(frozen=True)
class Settings:
    paths: tuple[Path, ...] = (Path(),)
    exclude: tuple[Exclusion, ...] = ()
    shard: tuple[int, int] = (1, 1)
    jobs: int = 1
    timeout: float = 600
    """Unlike `reduce`, a job has no one watching who would interrupt a hang."""
    budget: float | None = None
    python: str | None = None
    out: Path = Path("shapebisect-out")
    junit: Path | None = None


def read_settings(flags: Mapping[str, Any]) -> Settings:
    """A flag that was given replaces the file's value, except that exclusions add up."""
    values = _defaults()
    for key, flag in flags.items():
        if flag is not None and flag != []:
            value = _parse(key, flag, Path(), f"--{key}")
            values[key] = values.get(key, ()) + value if key == "exclude" else value
    return Settings(**values)


def _defaults() -> dict[str, Any]:
    for folder in (Path.cwd(), *Path.cwd().parents):
        if (folder / "pyproject.toml").is_file():
            return _read(Path(os.path.relpath(folder / "pyproject.toml")))
        if (folder / ".git").exists():
            break
    return {}


def _read(file: Path) -> dict[str, Any]:
    try:
        tools = tomllib.loads(file.read_text(encoding="utf-8-sig")).get("tool", {})
    except (OSError, ValueError) as error:
        raise UserError(f"{file}: {error}") from None
    table = tools.get("shapebisect", {}) if isinstance(tools, dict) else {}
    if not isinstance(table, dict):
        raise UserError(f"{file}: tool.shapebisect must be a table")
    known = [field.name for field in fields(Settings)]
    for key in table.keys() - known:
        raise UserError(f"{file}: [tool.shapebisect] has no key {key!r}; its keys are {', '.join(known)}")
    return {
        key: _parse(key, value, file.parent, f"{file}: tool.shapebisect.{key}")
        for key, value in table.items()
    }


def _parse(key: str, value: Any, root: Path, label: str) -> Any:
    """Check one value. Paths in it start at `root`."""

    def need(holds: object, what: str) -> None:
        if not holds:
            raise UserError(f"{label} must be {what}, not {value!r}")

    if key in ("paths", "exclude"):
        items = [value] if isinstance(value, str) else value
        need(isinstance(items, list) and all(isinstance(i, str) and i for i in items), "one or more paths")
        return tuple(root / item if key == "paths" else Exclusion(item, root) for item in items)
    if key == "jobs":
        need(type(value) is int and value > 0, "a whole number from 1")
        return value
    if key in ("timeout", "budget"):
        need(type(value) in (int, float) and 0 < value < math.inf, "a positive number of seconds")
        return value
    if key == "shard":
        numbers = re.fullmatch(r"(\d{1,9})/(\d{1,9})", str(value).strip())
        index, count = map(int, numbers.groups()) if numbers else (0, 0)
        need(1 <= index <= count, "I/N with I from 1 to N")
        return index, count
    need(isinstance(value, str) and value, "a path")
    path = (root / os.path.expanduser(value)).absolute()
    if key == "python":
        # A bare name is looked up on PATH.
        return str(path) if os.path.dirname(value) else value
    return path
