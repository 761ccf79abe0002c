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
from shapebisect.model.suspicion import EVERY_CODE, Checks
from shapebisect.probe.protocol import warning_filter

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
    fix: bool = False
    fail_on: tuple[str, ...] = ()
    fail_on_warning: tuple[str, ...] = ()
    ignore: tuple[str, ...] = ()

    @property
    def checks(self) -> Checks:
        return Checks(self.fail_on, self.fail_on_warning, self.ignore)


_KEYS = [field.name.replace("_", "-") for field in fields(Settings)]
_KEYS_OF_CHECKS = [field.name.replace("_", "-") for field in fields(Checks)]


def read_settings(flags: Mapping[str, Any]) -> Settings:
    """A flag that was given replaces the file's value, except that exclusions add up."""
    file = _project_file()
    table = _table(file) if file else {}
    for key in table.keys() - _KEYS:
        raise UserError(f"{file}: [tool.shapebisect] has no key {key!r}; its keys are {', '.join(_KEYS)}")
    return _merged(file, table, flags)


def read_checks(flags: Mapping[str, Any]) -> Checks:
    """For `reduce`, which takes only these keys, and does not mind a file that says nothing of us."""
    file = _project_file()
    table = _table(file) if file and b"shapebisect" in file.read_bytes() else {}
    return _merged(file, {key: table[key] for key in _KEYS_OF_CHECKS if key in table}, flags).checks


def _merged(file: Path | None, table: Mapping[str, Any], flags: Mapping[str, Any]) -> Settings:
    root = file.parent if file else Path()
    values = {
        key: _parse(key, value, root, f"{file}: tool.shapebisect.{key}") for key, value in table.items()
    }
    for key, flag in flags.items():
        if flag is not None and flag != []:
            value = _parse(key, flag, Path(), f"--{key}")
            values[key] = values.get(key, ()) + value if key == "exclude" else value
    return Settings(**{key.replace("-", "_"): value for key, value in values.items()})


def _project_file() -> Path | None:
    for folder in (Path.cwd(), *Path.cwd().parents):
        if (folder / "pyproject.toml").is_file():
            return Path(os.path.relpath(folder / "pyproject.toml"))
        if (folder / ".git").exists():
            break
    return None


def _table(file: Path) -> dict[str, Any]:
    try:
        tools = tomllib.loads(file.read_text(encoding="utf-8-sig")).get("tool", {})
    except (OSError, ValueError) as error:
        raise UserError(f"{file}: {error}") from None
    table = tools.get("shapebisect", {}) if isinstance(tools, dict) else {}
    if not isinstance(table, dict):
        raise UserError(f"{file}: tool.shapebisect must be a table")
    return table


def _checked_codes(codes: list[str], label: str, also: tuple[str, ...] = ()) -> tuple[str, ...]:
    from shapebisect.explain.suspicions.check import all_checks  # slow to import, and seldom needed

    known = [*also, *(check.code for check in all_checks())]
    for code in codes:
        if code not in known:
            raise UserError(f"{label}: there is no suspicion {code!r}; the codes are {', '.join(known)}")
    return tuple(codes)


def _checked_patterns(patterns: list[str], label: str) -> tuple[str, ...]:
    for pattern in patterns:
        try:
            re.compile(pattern)
            re.compile(warning_filter(pattern))
        except re.error as error:
            raise UserError(f"{label}: {pattern!r} is no regular expression: {error.msg}") from None
    return tuple(patterns)


def _parse(key: str, value: Any, root: Path, label: str) -> Any:
    """Check one value. Paths in it start at `root`."""

    def need(holds: object, what: str) -> None:
        if not holds:
            raise UserError(f"{label} must be {what}, not {value!r}")

    if key == "fix":
        need(isinstance(value, bool), "true or false")
        return value
    if key in ("paths", "exclude"):
        items = [value] if isinstance(value, str) else value
        need(isinstance(items, list) and all(isinstance(i, str) and i for i in items), "one or more paths")
        return tuple(root / item if key == "paths" else Exclusion(item, root) for item in items)
    if key in _KEYS_OF_CHECKS:
        items = [value] if isinstance(value, str) else value
        need(isinstance(items, list) and all(isinstance(item, str) for item in items), "a list of strings")
        if key == "fail-on-warning":
            return _checked_patterns(items, label)
        return _checked_codes(items, label, also=(EVERY_CODE,) if key == "fail-on" else ())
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
