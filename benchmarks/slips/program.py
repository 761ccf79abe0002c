"""A healthy program: other people's model code, copied in beside a driver of ours."""

import importlib.util
import shutil
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

PROGRAMS = Path(__file__).resolve().parent / "programs"
MANIFEST = "program.toml"
SETS = ("dev", "unseen")


@dataclass(frozen=True)
class Program:
    folder: Path
    # Each file's path in the program, and its path in the repository or package.
    files: Mapping[str, str]
    repository: str = ""
    commit: str = ""
    package: str = ""
    # Pairs of texts, replaced in the copied files, so that they run small, on a CPU and the same each time.
    replace: Sequence[Sequence[str]] = field(default_factory=list)
    entry: str = "train.py"
    args: Sequence[str] = field(default_factory=list)

    @property
    def name(self) -> str:
        return self.folder.name

    def can_be_had(self, clones: Path | None) -> bool:
        if self.package:
            return importlib.util.find_spec(self.package) is not None
        return clones is not None and (clones / self.repository).exists()

    def copy_to(self, folder: Path, clones: Path | None) -> None:
        shutil.copytree(self.folder, folder, ignore=shutil.ignore_patterns(MANIFEST, "__pycache__"))
        for name, origin in self.files.items():
            text = self._read(origin, clones)
            for old, new in self.replace:
                text = text.replace(old, new)
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text(text, encoding="utf-8")

    def _read(self, origin: str, clones: Path | None) -> str:
        if self.package:
            spec = importlib.util.find_spec(self.package)
            assert spec and spec.origin
            return (Path(spec.origin).parent / origin).read_text(encoding="utf-8")
        assert clones is not None
        command = ["git", "-C", str(clones / self.repository), "show", f"{self.commit}:{origin}"]
        shown = subprocess.run(command, capture_output=True, encoding="utf-8")
        if shown.returncode:
            raise RuntimeError(f"{self.repository}: {shown.stderr.strip()}")
        return shown.stdout


def programs_of(set_name: str) -> Iterator[Program]:
    for manifest in sorted((PROGRAMS / set_name).glob(f"*/{MANIFEST}")):
        yield Program(manifest.parent, **tomllib.loads(manifest.read_text(encoding="utf-8")))
