"""What the user asked to run, and how."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal


@dataclass(frozen=True)
class Launch:
    kind: Literal["script", "module", "notebook", "session", "capture"]
    """A session is any text that needs a kernel to run: one with prompts, fences, magics or a traceback."""
    target: str
    """A path, or a module's name."""
    args: tuple[str, ...]
    python: Path
    cwd: Path
    log: Path | None = None
    """Where the program's output goes; by default it shares the tool's own streams."""
    shown_error: tuple[str, str] | None = None
    """The type and message of the error that a session's own text shows."""
    ranks: int = 0
    """How many processes torchrun starts; 0 for no launcher."""
    more_captures: tuple[str, ...] = ()
    """Of the same job as `target`."""
