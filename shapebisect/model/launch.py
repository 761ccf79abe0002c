"""What the user asked to run, and how."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal


@dataclass(frozen=True)
class Launch:
    kind: Literal["script", "module", "notebook", "session", "capture"]
    """A session is a text file with `>>>` prompts."""
    target: str
    """A path, or a module's name."""
    args: tuple[str, ...]
    python: Path
    cwd: Path
    log: Path | None = None
    """Where the program's output goes; by default it shares the tool's own streams."""
