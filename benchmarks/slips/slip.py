"""A slip, and a copy of a program in which one is planted."""

import json
import shutil
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

KEY_FILE = "slip.json"


@dataclass(frozen=True)
class Slip:
    kind: str
    file: str
    line: int
    old: str
    new: str
    # The lines that count as naming it: those of its call, or those beside a line that was dropped.
    lines: Sequence[int]
    # The lines of its whole statement. An error raised there needs no search.
    statement: Sequence[int]

    def write_into(self, folder: Path) -> None:
        path = folder / self.file
        lines = path.read_text(encoding="utf-8").split("\n")
        lines[self.line - 1] = self.new
        path.write_text("\n".join(lines), encoding="utf-8")

    def is_at(self, file: str, line: int) -> bool:
        return file == self.file and line in self.lines


@dataclass(frozen=True)
class Planted:
    """A folder that is ready to run, and the key to it."""

    folder: Path
    slip: Slip
    entry: str
    args: Sequence[str]
    error: str
    # The program's own frames, innermost first.
    raises: Sequence[tuple[str, int]]
    healthy_output: str

    @property
    def name(self) -> str:
        return self.folder.name

    def save(self) -> None:
        key = asdict(self)
        del key["folder"]
        key = {**key.pop("slip"), **key}
        (self.folder / KEY_FILE).write_text(json.dumps(key, indent=1) + "\n", encoding="utf-8")

    @classmethod
    def load(cls, folder: Path) -> "Planted":
        key = json.loads((folder / KEY_FILE).read_text(encoding="utf-8"))
        slip = Slip(**{name: key.pop(name) for name in Slip.__annotations__})
        return cls(folder, slip, **key)

    def copy_to(self, folder: Path) -> Path:
        """Without the key, which the tool must not see."""
        return Path(shutil.copytree(self.folder, folder, ignore=shutil.ignore_patterns(KEY_FILE)))
