"""Errors that end in one clear line, and the exit codes of the commands."""

from enum import IntEnum


class ExpectedError(Exception):
    """Ends the work, and is no bug of ours."""


class UserError(ExpectedError):
    """Bad usage or input. The message names the cause, in one line."""


class ExitCode(IntEnum):
    REDUCED = 0
    NO_REPRO = 1
    BAD_INPUT = 2
    DID_NOT_FAIL = 3
    INTERRUPTED = 130
