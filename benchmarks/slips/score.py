"""Runs the tool on a planted slip, as its user would, and holds the answer against the key."""

import json
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmarks.slips.forks import run_in_fork
from benchmarks.slips.slip import Planted
from corpus.process import Setup, run
from corpus.trial import scratch_folder


@dataclass(frozen=True)
class Patch:
    proved: bool
    alone: bool
    # The patched program prints exactly what the healthy one printed.
    restores: bool


@dataclass(frozen=True)
class Score:
    planted: Planted
    # Where the slip stands, from 1, among the tool's lines and among the traceback's.
    rank: int | None
    traceback_rank: int | None
    first_line: str
    evidence: str
    patch: Patch | None
    seconds: float


def score(planted: Planted, setup: Setup, *, fix: bool, keep: Path | None) -> Score:
    with scratch_folder() as scratch:
        out = scratch / "out"
        command: list[str | Path] = [setup.tool, "reduce", planted.entry, "--python", setup.python]
        command += ["--out", out, *(["--fix"] if fix else []), "--", *planted.args]
        ended = run(command, planted.copy_to(scratch / "project"), setup)
        out.mkdir(exist_ok=True)
        if keep:
            (out / "screen.txt").write_text(ended.out + ended.err, encoding="utf-8")
            shutil.rmtree(keep / planted.name, ignore_errors=True)
            shutil.copytree(out, keep / planted.name)
        report_file = out / "report.json"
        report = json.loads(report_file.read_text(encoding="utf-8")) if report_file.exists() else {}
        patch = _judge_patch(planted, report.get("fix"), out / "fix.patch")
    lines = report.get("lines", [])
    return Score(
        planted,
        rank=_rank(planted, [(line["file"], line["line"]) for line in lines]),
        traceback_rank=_rank(planted, list(planted.raises)),
        first_line=f"{lines[0]['file']}:{lines[0]['line']}" if lines else f"none ({ended.ending})",
        evidence=lines[0].get("evidence", "") if lines else "",
        patch=patch,
        seconds=ended.seconds,
    )


def _rank(planted: Planted, places: list[tuple[str, int]]) -> int | None:
    return next((rank for rank, place in enumerate(places, start=1) if planted.slip.is_at(*place)), None)


def _judge_patch(planted: Planted, fix: dict[str, Any] | None, patch_file: Path) -> Patch | None:
    if not fix or not patch_file.exists():
        return None
    with scratch_folder() as scratch:
        project = planted.copy_to(scratch / "project")
        applies = (
            subprocess.run(["git", "apply", patch_file], cwd=project, capture_output=True).returncode == 0
        )
        ending = run_in_fork(project, planted.entry, planted.args)
    return Patch(
        proved=applies and fix["evidence"] == "proved",
        alone=not fix.get("alternatives"),
        restores=ending.finished and ending.output == planted.healthy_output,
    )
