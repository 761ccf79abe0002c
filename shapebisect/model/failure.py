"""How a program failed."""

import re
from dataclasses import dataclass, field, replace
from typing import Literal

from shapebisect.model.outcome import Outcome

LONGEST_MESSAGE, LONGEST_GIST = 20_000, 1000
"""No more of a message is kept or compared."""

Kind = Literal["exception", "signal", "hang", "nan", "mismatch", "suspicion"]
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
class FailedTest:
    id: str
    """pytest's node id."""
    file: str
    call: str = ""
    """A statement that runs it at the end of its file; nothing if it needs a fixture."""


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
    test: FailedTest | None = None

    def shortened(self) -> "Failure":
        """A message can hold megabytes of data, and its traceback holds it again."""
        kept = self.message[:LONGEST_MESSAGE]
        return replace(self, message=kept, traceback=self.traceback.replace(self.message, kept))

    def matches(self, outcome: Outcome) -> bool:
        return outcome.error == self.error and gist(outcome.message) == gist(self.message)

    @property
    def lost_a_peer(self) -> bool:
        """Whether this is only what a job's other ranks see when one of them dies or never comes."""
        return bool(_PEER_GONE.search(self.message))


_PEER_GONE = re.compile(
    r"(?s)(gloo|NCCL).*"
    r"(Connection (closed|reset) by peer|remote process exited|Broken pipe|Timed out waiting)"
)
_RELAYED = re.compile(
    r"\ACaught \w+ in (?:DataLoader|replica|pin memory)[^\n]*\nOriginal Traceback.*\n[\w.]+: ", re.S
)
_SCRIPTED = re.compile(r"\AThe following operation failed in the TorchScript interpreter.*\n[\w.]+: ", re.S)
# A sign is kept: an index below zero is another mistake than one past the end.
_NUMBER = r"(?:\d+(?:\.\d*)?(?:e[-+]?\d+)?|\b(?:nan|inf)\b)"
_VARYING = [
    (re.compile(r"[^\s'\"]{200,}['\"]?"), "<text>"),
    (re.compile(r"state_dict for \w+"), "state_dict"),
    (re.compile(r"\b[su]\d+\b"), "<symbol>"),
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


def unwrapped(message: str) -> str:
    """Without the wrapping of whoever relayed it."""
    return _SCRIPTED.sub("", _RELAYED.sub("", message[:LONGEST_MESSAGE].strip()))


def headline(message: str) -> str:
    """The line of a message that says what went wrong."""
    lines = [line.strip() for line in unwrapped(message).splitlines() if line.strip()] or [""]
    # A line that ends in a colon only announces the next, unless that is a dump of the values.
    announces = lines[0].endswith(":") and not "".join(lines[1:2]).startswith(("tensor(", "Parameter "))
    return " ".join(lines[: 1 + announces])


def gist(message: str) -> str:
    """The headline without its numbers, shapes, addresses and paths."""
    text = headline(message)
    for pattern, blank in _VARYING:
        text = pattern.sub(blank, text)
    return text[:LONGEST_GIST]
