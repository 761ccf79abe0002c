"""How a program failed, and what it means to fail the same way."""

import re
from dataclasses import dataclass, field
from typing import Literal

from shapebisect.model.outcome import Outcome

Kind = Literal["exception", "signal", "hang", "nan", "mismatch"]
Phase = Literal["forward", "backward", "optimizer", "compile", "data", "python"]


@dataclass(frozen=True)
class Place:
    """A line of the user's code. `file` is relative to the working directory; cells count from 1."""

    file: str
    line: int
    cell: int | None = None
    text: str = ""
    function: str = ""
    span: tuple[int, int, int, int] | None = field(default=None, compare=False)
    """The expression that was running, as `ast` counts: its first line and column, then its last."""

    @property
    def source_key(self) -> str:
        """What a capture's `sources` hold its file or cell under."""
        return self.file if self.cell is None else f"{self.file}#{self.cell}"

    def __str__(self) -> str:
        return f"cell {self.cell}:{self.line}" if self.cell else f"{self.file}:{self.line}"


@dataclass(frozen=True)
class Failure:
    kind: Kind
    phase: Phase
    error: str
    """The exception's class name without its module, or the signal's name."""
    message: str
    step: int | None = None
    stack: tuple[Place, ...] = ()
    """The user's frames, innermost first."""
    traceback: str = ""

    @property
    def lost_a_peer(self) -> bool:
        """Whether this is only what a distributed job's other ranks see when one of them dies."""
        return bool(_PEER_GONE.search(self.message))

    def matches(self, outcome: Outcome) -> bool:
        """Whether a run ended in this failure. Where it did so is the caller's to check."""
        if self.kind == "hang":
            return outcome.status == "timeout"
        if self.kind == "signal":
            return outcome.status == "signal" and outcome.error == self.error
        if outcome.status != "raised" or outcome.error != self.error:
            return False
        # A mismatch may be found by one check and shown by another.
        if self.kind == "mismatch" and re.search(r"are not (close|equal)!", outcome.message):
            return True
        return self.kind == "nan" or gist(outcome.message) == gist(self.message)


_PEER_GONE = re.compile(
    r"(?s)(gloo|NCCL).*(Connection (closed|reset) by peer|remote process exited|Broken pipe)"
)
_RELAYED = re.compile(
    r"\ACaught \w+ in (?:DataLoader|replica|pin memory)[^\n]*\nOriginal Traceback.*\n[\w.]+: ", re.S
)
_SCRIPTED = re.compile(r"\AThe following operation failed in the TorchScript interpreter.*\n[\w.]+: ", re.S)
# A sign is kept: an index below zero is another mistake than one past the end.
_NUMBER = r"(?:\d+(?:\.\d*)?(?:e[-+]?\d+)?|\b(?:nan|inf)\b)"
_VARYING = [
    (re.compile(r"\b0x[0-9a-f]{6,}"), "#"),
    (re.compile(r'in state_dict: ".*'), "in state_dict"),
    (re.compile(r"function \S+ in \S+"), "function"),
    (re.compile(r"hook '[^']*'"), "hook"),
    (re.compile(r"(?:[A-Za-z]:)?(?:[/\\][\w.+-]+){2,}|\b[\w./]+\.py\b"), "<path>"),
    (re.compile(r"torch\.(?:cuda|mps)\."), "torch."),
    (re.compile(r"(?:tensor|FakeTensor)\(.*"), "tensor("),
    (re.compile(rf"(?<![A-Za-z_\d]){_NUMBER}|(?<=\dx)\d+"), "#"),
    (re.compile(r"([\[(])[-#, ]*([\])])"), r"\1#\2"),
]


def headline(message: str) -> str:
    """The line of a message that says what went wrong, without the wrapping of whoever relayed it."""
    message = _SCRIPTED.sub("", _RELAYED.sub("", message.strip()))
    lines = [line.strip() for line in message.splitlines() if line.strip()] or [""]
    # A line that ends in a colon only announces the next, unless that is a dump of the values.
    announces = lines[0].endswith(":") and not "".join(lines[1:2]).startswith(("tensor(", "Parameter "))
    return " ".join(lines[: 1 + announces])


def gist(message: str) -> str:
    """The headline without its numbers, shapes, addresses and paths."""
    text = headline(message)
    for pattern, blank in _VARYING:
        text = pattern.sub(blank, text)
    return text
