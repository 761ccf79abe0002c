"""A piece of a notebook or of a pasted session, ready for a kernel."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Cell:
    source: str
    number: int | None = None
    """Counts all of a notebook's cells from 1. A session's statements have none: they go by line."""
    line: int = 1
    """Where a session's statement starts in its file."""
    may_raise: bool = False
    timeout: float | None = None
