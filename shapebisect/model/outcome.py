"""A candidate as the runner takes it, and what came of running it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, Protocol

NOTES = "shapebisect.notes"


@dataclass(frozen=True)
class Program:
    """Source that runs as `repro.py`, in a folder that holds only it and `files`."""

    source: str
    files: tuple[tuple[str, bytes], ...] = ()
    """Relative paths, such as `data/x.bin`, with their content."""
    confined: bool = False
    """It holds edited user code, so it may write only to its own folder."""


@dataclass(frozen=True)
class Seen:
    """A tensor that a candidate held in a variable when it ended."""

    shape: tuple[int, ...]
    stride: tuple[int, ...]
    dtype: str
    """Without the `torch.`: `float32`."""
    requires_grad: bool


@dataclass(frozen=True)
class Outcome:
    status: Literal["passed", "raised", "signal", "timeout", "exited"]
    error: str = ""
    """The exception's class name without its module, the signal's name, or the exit status."""
    message: str = ""
    lines: tuple[int, ...] = ()
    """The lines of the program that were running when it failed, outermost first."""
    traceback: str = ""
    tensors: Mapping[str, Seen] = field(default_factory=dict)
    seconds: float = 0.0
    notes: bytes = b""
    """What the program wrote to the file `NOTES` in its folder."""


class Runner(Protocol):
    def run(self, programs: Sequence[Program], timeout: float) -> list[Outcome]:
        """Run each program on its own, side by side where that is possible."""
