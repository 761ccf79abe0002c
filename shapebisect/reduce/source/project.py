"""What source reduction takes, and what it gives."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from shapebisect.model.capture import Capture
from shapebisect.model.failure import Place
from shapebisect.model.launch import Launch
from shapebisect.model.outcome import Program
from shapebisect.model.report import Variant


@dataclass(frozen=True)
class SourceProject:
    entry: str
    """The key of the script in `sources`, or a notebook's path."""
    sources: Mapping[str, str]
    """Every module of the user's that the run imported, by its path from `cwd`; a cell is `train.ipynb#8`."""
    argv: tuple[str, ...]
    """The arguments after the script's name."""
    cwd: Path
    cells: tuple[str, ...] = ()
    """For a notebook, the keys of the cells that ran, in order. Their text is plain Python."""

    @staticmethod
    def of(launch: Launch, capture: Capture) -> "SourceProject":
        if test := capture.failure.test:
            script = f"{capture.sources.get(test.file, '')}\n{test.call}\n"
            return SourceProject(test.file, {**capture.sources, test.file: script}, (), launch.cwd)
        entry = capture.entry
        if launch.kind in ("notebook", "session"):
            entry = next(iter(capture.sources), "")
        if launch.kind in ("notebook", "capture"):
            return SourceProject(
                entry,
                capture.sources,
                launch.args,
                launch.cwd,
                tuple(key for key in capture.sources if "#" in key),
            )
        return SourceProject(entry, capture.sources, launch.args, launch.cwd)


@dataclass(frozen=True)
class NoStart:
    """The project, made into one confined program, does not fail in the same way."""

    ran_to_its_end: bool = False
    """It passed, whole and in the user's own folder."""
    too_many_lines: int = 0
    """The limit that it is past, if that is why it was not run."""


@dataclass(frozen=True)
class SourceResult:
    program: Program
    places: Mapping[int, Place]
    """Where each line of the program came from."""
    standalone: bool
    """It runs in an empty folder, and holds no path of the user's."""
    holds_user_data: bool = False
    """It has files of theirs, or values that their run computed."""
    control: tuple[Variant, Place] | None = None
    """For a comparison: the program with the setting changed that makes it pass, and that setting's line."""
    kept_whole: bool = False
    """It checks computed values, so all that computes them has stayed."""
