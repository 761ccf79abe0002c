"""What the tool and the probe send each other. It is the only part of the probe that the tool imports.

The tool writes a `Plan`, and a run that fails answers with a capture, whose JSON part is a `Header`.
A key that was added after the first release of capture format 1 is in a class with `total=False`.
"""

from __future__ import annotations

import json
import sys
from dataclasses import asdict, dataclass, field
from typing import Any

if sys.version_info >= (3, 8):
    from typing import TypedDict
else:

    class TypedDict(dict):
        def __init_subclass__(cls, total: bool = True) -> None:
            pass


MAGIC = b"shapebisect capture\n"
FORMAT = 1
WRITES_FILE = "writes.json"
COMPARISONS_FILE = "comparisons.json"
OUT_OF_HOST_MEMORY = r"DefaultCPUAllocator: (can't allocate|not enough) memory|std::bad_alloc"
OUT_OF_DEVICE_MEMORY = r"(CUDA|HIP|XPU|MPS backend)( error:)? out of memory|Invalid buffer size: \d"
"""The probe takes stock of the memory after a message that matches either."""
SURVEY_FILE = "survey"
"""Laid out as a capture, with a trace of the first step and of those unlike all before."""


def warning_filter(pattern: str) -> str:
    """Python matches a filter at the start of a warning's message. This one matches anywhere in it."""
    return f"(?s).*(?:{pattern})"


@dataclass(frozen=True)
class Rerun:
    """A run that starts from the last one's random states, and what it is to do differently."""

    focus: int = 0
    """Keep the values of this step, and of the one before it."""
    seek_nan: bool = False
    window: int = 0
    """Record every step in full, and keep this many ops."""
    crash_tick: int = 0
    """Save the capture just before the op of this number, in which the last run died of `crash_signal`."""
    crash_signal: str = ""
    blocking: bool = False
    """Launch CUDA kernels one at a time."""


@dataclass(frozen=True)
class Plan:
    """What to run, and how to record it."""

    cwd: str
    folder: str
    """Where captures go."""
    kind: str = ""
    """`script`, `module`, a kind of notebook; or nothing, for a `record()` block."""
    target: str = ""
    args: list[str] = field(default_factory=list)
    own: list[str] = field(default_factory=list)
    """Installed packages that count as the user's code."""
    nan: bool = True
    timeout: float | None = None
    compare: int = 0
    """For how many steps each op is checked against a reference."""
    fail_on_warning: list[str] = field(default_factory=list)
    """A warning whose message matches one of these patterns is raised."""
    rerun: Rerun | None = None
    ranks: int = 0
    """Under the tool's own torchrun: how many there are. Each has the folder `rank-N` inside `folder`."""
    run_name: str = ""
    """Set when no tool is waiting: what the names of this run's captures begin with."""

    @property
    def standalone(self) -> bool:
        return bool(self.run_name)

    def to_json(self) -> str:
        return json.dumps(asdict(self))

    @classmethod
    def from_json(cls, text: str) -> Plan:
        given = json.loads(text)
        rerun = given.pop("rerun")
        return cls(**given, rerun=Rerun(**rerun) if rerun else None)


class Writes(TypedDict):
    """What the program has written so far, as Linux counts it. The probe keeps it in `WRITES_FILE`."""

    sent: int
    """Bytes given to `write`, those for pipes and terminals too."""
    stored: int
    """Bytes that went to disks, in whole pages."""
    open: list[str]
    """The files that are open for writing."""


class Comparisons(TypedDict):
    """How many ops and updates `--compare` checked in a run that passed. It is in `COMPARISONS_FILE`."""

    compared: int
    skipped: int


class CandidateJob(TypedDict):
    """Asks the runner to run the `repro.py` in `folder`, and to leave its result and stacks in two files."""

    folder: str
    result: str
    stacks: str
    timeout: float
    confined: bool
    writable: list[str]
    network: bool


class CandidateResult(TypedDict, total=False):
    status: str
    error: str
    message: str
    traceback: str
    seconds: float
    tensors: dict[str, tuple[list[int], list[int], str, bool]]
    """The shape, stride, dtype and `requires_grad` of each variable that holds a tensor."""
    imported: list[str]


class _Place(TypedDict):
    file: str
    line: int
    cell: int | None
    text: str
    function: str


class PlaceEntry(_Place, total=False):
    span: list[int]
    """The first line and column of the expression that was running, and its last."""


class TestEntry(TypedDict):
    id: str
    file: str
    call: str


class _Failure(TypedDict):
    kind: str
    phase: str
    error: str
    message: str


class FailureEntry(_Failure, total=False):
    step: int | None
    stack: list[PlaceEntry]
    traceback: str
    test: TestEntry | None


class MissingEntry(TypedDict):
    kind: str
    wanted: str
    nearest: str
    present: list[str]


class Facts(TypedDict, total=False):
    survived: bool
    """The process went on afterwards."""
    missing: MissingEntry | None
    error: float
    """From `--compare`: the greatest error against float64."""
    scale: float


class _Header(TypedDict):
    time: float
    failure: FailureEntry
    facts: Facts
    untraced: str
    """Why there is no trace."""
    entry: str
    sources: dict[str, str]
    roots: list[str]


class Header(_Header, total=False):
    own_error: str
    """Where the probe itself raised the exception, if it did."""
    trace: dict[str, Any]
    rank: dict[str, Any] | None
    torch: dict[str, Any]
    environment: dict[str, Any]


ACCOUNT_FILE, OUTPUT_FILE = "account.json", "output"


class Rehearsal(TypedDict):
    """Asks for one run of a copy of the program, in which some files have other content."""

    kind: str
    target: str
    args: list[str]
    cwd: str
    cells: list[tuple[str, str, bool]]
    """For a notebook: each cell's key and source, and whether it may raise."""
    files: dict[str, str]
    """The real path of each edited file, and the file that holds its new content."""
    results: str
    """The folder for `ACCOUNT_FILE`, `OUTPUT_FILE` and captures."""
    overlaid: list[str]
    """The folders whose changes are to go to scratch."""
    since: float
    """When the user's own run began."""
    confined: bool
    seed: int
    enough_steps: int
    """Once it has made this many steps, it may run for only `patience` seconds more."""
    patience: float
    stops_at_nan: bool
    recording: dict[str, Any] | None
    """Fields of a `Plan`, if the run is to be recorded."""


class Account(TypedDict, total=False):
    """What a copy did. It is written as the copy goes, since a crash would leave none."""

    ending: str
    """`end`, `enough`, `nan` or `failed`; nothing so far."""
    errors: list[tuple[str, str]]
    """The type and message of its exception, and of those that led to it."""
    frames: list[tuple[str, int]]
    """The file or cell, and the line, of each frame of that exception, innermost first."""
    steps: int
    losses: list[str]
    finite: bool
    trained: int
    """How many of the optimizers' weights have had a gradient other than zero."""
    idle: int
    warnings: list[tuple[str, str, list[str]]]
    """The category and message of each, and the lines of code that were running."""
    imported: list[str]
    """The installed modules that it brought in."""
    heavy: bool
    """It used a device, or so much memory that copies are not to run side by side."""
