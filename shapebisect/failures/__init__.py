"""The kinds of failure, one a file. `kind.py` says what a kind decides."""

from shapebisect.failures.crash import Crash
from shapebisect.failures.exception import Raised
from shapebisect.failures.failed_import import FailedImport
from shapebisect.failures.gradcheck import FailedGradcheck
from shapebisect.failures.hang import Hang
from shapebisect.failures.kind import Kind
from shapebisect.failures.late_error import LateError
from shapebisect.failures.mismatch import Mismatch
from shapebisect.failures.nan import NaN
from shapebisect.failures.needs_group import InDataParallel, NeedsGroup
from shapebisect.failures.out_of_memory import OutOfMemory
from shapebisect.failures.own_check import FailedOwnCheck
from shapebisect.failures.ranks_differ import Deadlock, RanksDiffer
from shapebisect.failures.suspected import Suspected
from shapebisect.failures.warned import Warned
from shapebisect.model.capture import Capture
from shapebisect.model.failure import Failure

__all__ = ["KINDS", "Kind", "kind_of"]

KINDS: list[type[Kind]] = [
    Suspected,
    Deadlock,
    RanksDiffer,
    Crash,
    Hang,
    NaN,
    FailedGradcheck,
    Mismatch,
    OutOfMemory,
    LateError,
    FailedImport,
    Warned,
    FailedOwnCheck,
    InDataParallel,
    NeedsGroup,
    Raised,
]
"""The first that claims a failure has it."""


def kind_of(failed: Capture | Failure) -> Kind:
    capture = failed if isinstance(failed, Capture) else Capture(failed)
    return next(kind(capture) for kind in KINDS if kind.claims(capture))
