"""Edits that were tried on a copy of the user's program, and what came of that."""

from dataclasses import dataclass

from shapebisect.model.edit import Edit, Evidence


@dataclass(frozen=True)
class Patch:
    edits: tuple[Edit, ...]
    """Each applies to the text that those before it leave."""
    diff: str
    """As `git apply` takes it. Bytes that are not UTF-8 stand as surrogates."""
    evidence: Evidence
    ran: str
    """Completes "Your program ...": "ran to its end"."""
    steps: int = 0
    """How many training steps the copy made."""


@dataclass(frozen=True)
class Fix:
    patch: Patch | None = None
    alternatives: tuple[Patch, ...] = ()
    """Proved too, with other results; nothing that was seen decides between them and `patch`."""
    reason: str = ""
    """Why there is no patch."""
