"""One notebook's `shapebisect reduce`. It is a process of its own, so nothing it does stops the rest."""

import itertools
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from shapebisect.ci.discover import relative
from shapebisect.ci.results import read_result
from shapebisect.model.errors import UserError
from shapebisect.model.job import Result
from shapebisect.target.processes import Guarded

# Without -P, a `typer.py` or `random.py` in the checkout would replace the tool's own import.
TOOL = [sys.executable, *(["-P"] if sys.version_info >= (3, 11) else []), "-m", "shapebisect"]
# Most files of a job pass, and a runner that warms up beside each costs a second `import torch`.
_EXPECTING_A_PASS = {"SHAPEBISECT_WARM_LATE": "1"}


class Child:
    def __init__(self, name: str, out: Path, options: Sequence[str]) -> None:
        self.name = name
        self._started = time.monotonic()
        self._folder = claim_folder(out, name.rpartition(".")[0] or name)
        # Beside the folder for now: `reduce` writes only into an empty one.
        self._log = _log_of(self._folder)
        self._scratch = Path(tempfile.mkdtemp(prefix="shapebisect-"))
        target = f"./{name}" if name.startswith("-") else name
        with self._log.open("ab") as log:
            self._guarded = Guarded(
                [*TOOL, "reduce", target, "--out", str(self._folder), *options],
                folder=self._scratch,
                cwd=Path.cwd(),
                env=_EXPECTING_A_PASS,
                stdin=subprocess.DEVNULL,
                stdout=log.fileno(),
                stderr=log,
            )

    def running(self) -> bool:
        return self._guarded.process.poll() is None

    def ask_to_stop(self) -> None:
        """It then writes the best result that it has."""
        self._guarded.ask_to_stop()

    def collect(self) -> Result:
        """End what is left of it, and keep its folder unless it passed."""
        exit_code = self._guarded.end()
        shutil.rmtree(self._scratch, ignore_errors=True)
        result = read_result(self.name, exit_code, self._folder, self._log)
        result = replace(result, seconds=time.monotonic() - self._started)
        if result.verdict == "passed":
            shutil.rmtree(self._folder, ignore_errors=True)
            self._log.unlink(missing_ok=True)
            return result
        # A notebook that cleans the checkout takes these with it.
        self._folder.mkdir(parents=True, exist_ok=True)
        if self._log.exists():
            self._log.replace(self._folder / "output.log")
        return replace(result, folder=relative(self._folder))


def claim_folder(out: Path, name: str) -> Path:
    """A new folder, under a name that every file system and artifact store takes."""
    stem = re.sub(r"[^\w-]+", "-", name).strip("-")[-60:] or "notebook"
    for number in itertools.count(1):
        folder = out / (stem if number == 1 else f"{stem}-{number}")
        try:
            if not _log_of(folder).exists():
                out.mkdir(parents=True, exist_ok=True)
                folder.mkdir()
                break
        except OSError as error:
            if not folder.exists() and not folder.is_symlink():
                raise UserError(f"cannot write to {out}: {error.strerror}") from None
    return folder


def _log_of(folder: Path) -> Path:
    return folder.with_name(f"{folder.name}.log")
