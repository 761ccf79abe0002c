"""What source reduction takes, and what it gives."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from shapebisect.model.failure import Place
from shapebisect.model.outcome import Program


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


@dataclass(frozen=True)
class SourceResult:
    program: Program
    places: Mapping[int, Place]
    """Where each line of the program came from."""
    standalone: bool
    """It runs in an empty folder, and holds no path of the user's."""
    holds_user_data: bool = False
    """It has files of theirs, or values that their run computed."""
