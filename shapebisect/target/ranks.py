"""The captures of a job's ranks: from a run under torchrun, or from the files that a job left."""

import glob
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from shapebisect.facts.ranks import Fate, as_one_job, fate_of, states_of
from shapebisect.facts.symptoms import Symptoms
from shapebisect.model.capture import Capture
from shapebisect.model.errors import UserError
from shapebisect.model.failure import Place
from shapebisect.model.launch import Launch
from shapebisect.model.rank import Rank
from shapebisect.target.capture_file import read_capture, with_cause
from shapebisect.target.record import Recorder

# Any free port, so that jobs side by side do not meet.
_ON_THIS_MACHINE = (
    "--nnodes=1",
    "--rdzv-backend=c10d",
    "--rdzv-endpoint=127.0.0.1:0",
    "--local-addr=127.0.0.1",
)
_CLOCKS_DIFFER_SECONDS = 2.0


class TorchrunRecorder(Recorder):
    """Each rank has a folder of its own, as a script that runs alone has."""

    def __init__(self, launch: Launch, folder: Path, settings: Mapping[str, Any]) -> None:
        super().__init__(launch, folder, {**settings, "ranks": launch.ranks})
        self.probe_folders = [folder / f"rank-{rank}" for rank in range(launch.ranks)]
        # A rank that waits while another works is not stuck, so they share the file that shows progress.
        (folder / "progress").touch()
        for own in self.probe_folders:
            own.mkdir()
            os.link(folder / "progress", own / "progress")

    def _command(self, plan: Path) -> list[str]:
        python, *probe = super()._command(plan)
        torchrun = ["-m", "torch.distributed.run", f"--nproc-per-node={self.launch.ranks}", *_ON_THIS_MACHINE]
        return [python, *torchrun, "--", *probe]

    def _capture(self, code: int | None, place: Place | None, out_of_memory: bool) -> Capture | None:
        if code == 0:
            return None
        saved = [folder for folder in self.probe_folders if (folder / "main.capture").exists()]
        captures = [with_cause(read_capture(it / "main.capture"), it.glob("child-*.capture")) for it in saved]
        failed = [it for it in captures if it.rank and not it.rank.ended]
        return (
            as_one_job([it for it in captures if it.rank])
            if failed
            else super()._capture(code, place, out_of_memory)
        )


def read_captures(paths: Sequence[Path]) -> Capture:
    """The latest job among these files and folders, as the capture of its rank that failed first."""
    files = [file for path in paths for file in (path.glob("*.capture") if path.is_dir() else [path])]
    mains = [file for file in files if ".child-" not in file.name] or files
    if not mains:
        raise UserError(f"there is no capture in {paths[0]}")
    # A trace can hold many megabytes, and only one is needed.
    outlines = {file: _outline(_ranked(read_capture(file, with_trace=False), file)) for file in mains}
    latest = max(outlines, key=lambda file: outlines[file].time)
    job = _job_of(latest, outlines)
    if outlines[latest].rank is None:
        return _read_with_children(latest)
    first = as_one_job([outlines[file] for file in job])
    file = next(file for file in job if outlines[file].rank == first.rank)
    whole = replace(_read_with_children(file), rank=first.rank)
    return replace(as_one_job([whole]), peers=first.peers)


def _read_with_children(path: Path) -> Capture:
    run = glob.escape(re.sub(r"\.\d+$", "", path.stem))
    return with_cause(read_capture(path), path.parent.glob(f"{run}.child-*.capture"))


def _ranked(capture: Capture, path: Path) -> Capture:
    """Captures of the first release have their rank only in their name."""
    named = re.search(r"-rank(\d+)-\d+(?:\.\d+)?$", path.stem)
    return replace(capture, rank=Rank(int(named[1]))) if named and capture.rank is None else capture


def _outline(capture: Capture) -> Capture:
    return Capture(capture.failure, entry=capture.entry, time=capture.time, rank=capture.rank)


def _job_of(latest: Path, captures: Mapping[Path, Capture]) -> list[Path]:
    """One file for each rank of the job that this file is of. What ended before the job began is not."""
    last = captures[latest]
    if last.rank is None:
        return [latest]
    began = last.rank.started - _CLOCKS_DIFFER_SECONDS
    by_rank: dict[int, list[Path]] = {}
    for file, capture in captures.items():
        alike = capture.rank and (capture.entry, capture.rank.world) == (last.entry, last.rank.world)
        if capture.rank and alike and capture.time >= began:
            by_rank.setdefault(capture.rank.number, []).append(file)

    def telling(file: Path) -> tuple[float, int, float]:
        """A rank that goes on after a NaN leaves a second capture, which is what ended it."""
        state = states_of(captures[file])[0]
        return state.rank.started, fate_of(state) is Fate.FAILED, captures[file].time

    return [max(files, key=telling) for files in by_rank.values()]


def check_launched(launch: Launch, capture: Capture) -> None:
    """Raises if the script failed only for want of a launcher."""
    failure = capture.failure
    variable = Symptoms(failure.message).launchers_variable
    if failure.error == "KeyError" and "environ" not in failure.traceback:
        return
    if variable and not launch.ranks and launch.kind in ("script", "module"):
        raise UserError(f"{launch.target} needs a launcher, which sets {variable}: add --nproc-per-node N")
