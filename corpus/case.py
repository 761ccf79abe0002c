"""A case: a failing program, with the answer beside it. README.md describes the keys."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

CORPUS = Path(__file__).resolve().parent


@dataclass(frozen=True)
class Case:
    folder: Path
    title: str
    origin: str
    entry: str
    kind: str
    phase: str
    error: str
    match: str
    culprit: str
    cause: str
    blame: str
    needs: str
    args: Sequence[str] = ()
    options: Sequence[str] = ()
    requires: Sequence[str] = ()
    also: Sequence[str] = ()
    blame_also: Sequence[str] = ()
    tells: Sequence[str] = ()
    cure: Sequence[str] = ()
    site: str = ""
    raises_at: str = ""
    flaky: bool = False

    @property
    def name(self) -> str:
        return self.folder.name

    @property
    def group(self) -> str:
        return self.folder.parent.name

    @property
    def best(self) -> str:
        return (self.folder / "best.py").read_text(encoding="utf-8")

    @property
    def patience(self) -> float:
        """For a hang, the seconds after which its user calls it one."""
        return float(self.options[self.options.index("--timeout") + 1])


def all_cases(group: str = "*") -> list[Case]:
    return [
        Case(folder=path.parent, **tomllib.loads(path.read_text(encoding="utf-8")))
        for path in sorted(CORPUS.glob(f"{group}/*/case.toml"))
    ]


def case_named(name: str) -> Case:
    return {case.name: case for case in all_cases()}[name]
