"""Runs copies of the user's program, in forks of the warm interpreter."""

import itertools
import json
import os
import random
import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import psutil

from shapebisect.fix.texts import Contents
from shapebisect.model.capture import Capture
from shapebisect.model.launch import Launch
from shapebisect.model.outcome import Outcome, Program
from shapebisect.probe.protocol import ACCOUNT_FILE, OUTPUT_FILE, SURVEY_FILE, Account, Rehearsal
from shapebisect.reduce.trials import Trials
from shapebisect.target.capture_file import read_capture
from shapebisect.target.interpreter import PROBE
from shapebisect.target.notebook.reading import read_notebook

MORE_STEPS, PATIENCE_SECONDS = 5, 5.0
"""A copy that is this many steps past the failure is stopped, unless it ends within these seconds."""
_SYSTEM = (
    "/proc",
    "/sys",
    "/dev",
    "/usr",
    "/lib",
    "/lib32",
    "/lib64",
    "/bin",
    "/sbin",
    "/etc",
    "/boot",
    "/run",
)
MOST_OVERLAYS = 64


@dataclass(frozen=True)
class Run:
    account: Account
    outcome: Outcome
    folder: Path

    @property
    def output(self) -> bytes:
        path = self.folder / OUTPUT_FILE
        return path.read_bytes() if path.exists() else b""

    def capture(self) -> Capture | None:
        """Of a run that was recorded, and failed."""
        return next(map(read_capture, sorted(self.folder.glob("*.capture"))), None)

    def survey(self) -> Capture | None:
        path = self.folder / SURVEY_FILE
        return read_capture(path) if path.exists() else None


@dataclass(frozen=True)
class Copies:
    launch: Launch
    trials: Trials
    scratch: Path
    settings: Mapping[str, Any]
    """Those of the user's own run, as fields of the probe's `Plan`."""
    failed_at_step: int
    began: float
    """When the user's own run began."""
    confined: bool
    warm: Callable[[Sequence[str]], None]
    """Has the interpreter import modules, once for all later copies."""
    seed: int = field(default_factory=lambda: random.randrange(1 << 31))
    _numbers: "itertools.count[int]" = field(default_factory=itertools.count)

    def run(self, versions: Sequence[Contents], recorded: bool = False) -> list[Run]:
        folders = [self._prepared(contents, recorded) for contents in versions]
        outcomes = self.trials.run_all([self._starter(folder) for folder in folders])
        return [
            Run(_account_in(folder), outcome, folder)
            for folder, outcome in zip(folders, outcomes, strict=True)
        ]

    def warm_for(self, run: Run) -> None:
        self.warm(run.account.get("imported", []))

    def one_at_a_time(self) -> "Copies":
        return replace(self, trials=replace(self.trials, jobs=1))

    def _prepared(self, contents: Contents, recorded: bool) -> Path:
        launch, folder = self.launch, self.scratch / str(next(self._numbers))
        folder.mkdir()
        files = {}
        for number, (name, content) in enumerate(contents.items()):
            files[os.path.realpath(launch.cwd / name)] = str(folder / f"edited-{number}")
            (folder / f"edited-{number}").write_bytes(content)
        asked = Rehearsal(
            kind=launch.kind,
            target=launch.target,
            args=list(launch.args),
            cwd=os.path.realpath(launch.cwd),
            cells=self._cells(files),
            files=files,
            results=str(folder),
            overlaid=_folders_to_overlay(),
            since=self.began,
            confined=self.confined,
            seed=self.seed,
            enough_steps=0 if recorded else self.failed_at_step + MORE_STEPS,
            patience=PATIENCE_SECONDS,
            stops_at_nan=bool(self.settings.get("nan", True)),
            recording=dict(self.settings) if recorded else None,
        )
        (folder / "asked.json").write_text(json.dumps(asked), encoding="utf-8")
        return folder

    def _cells(self, files: Mapping[str, str]) -> list[tuple[str, str, bool]]:
        launch = self.launch
        if launch.kind != "notebook":
            return []
        own = os.path.realpath(launch.cwd / launch.target)
        name = Path(os.path.relpath(launch.cwd / launch.target, launch.cwd)).as_posix()
        cells = read_notebook(Path(files.get(own, own)), launch.target)
        return [(f"{name}#{cell.number}", cell.source, cell.may_raise) for cell in cells]

    def _starter(self, folder: Path) -> Program:
        boot, asked = str(PROBE / "boot.py"), str(folder / "asked.json")
        return Program(f"import runpy\nrunpy.run_path({boot!r})['load']('rehearsal.run').main([{asked!r}])\n")


def _account_in(folder: Path) -> Account:
    path = folder / ACCOUNT_FILE
    account: Account = json.loads(path.read_bytes()) if path.exists() else Account()
    return account


def _folders_to_overlay() -> list[str]:
    """All in which a program may keep files. One with a mount inside is split: an overlay would hide that."""
    mounts = {Path(it.mountpoint) for it in psutil.disk_partitions(all=True)}
    needed = [Path.cwd(), Path.home(), Path(tempfile.gettempdir())]
    found: list[Path] = []
    todo = [Path("/")]
    for folder in todo:
        if not any(folder in mount.parents for mount in mounts):
            found.append(folder)
        elif os.access(folder, os.R_OK):
            todo += [
                it
                for it in folder.iterdir()
                if str(it) not in _SYSTEM and os.path.isdir(it) and not it.is_symlink()
            ]
    found.sort(key=lambda folder: not any(it.is_relative_to(folder) for it in needed))
    return [str(folder) for folder in found[:MOST_OVERLAYS]]
