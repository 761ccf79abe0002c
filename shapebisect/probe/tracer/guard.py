"""The one door to the recorder's own work, through which no error of its own reaches the program."""

from __future__ import annotations

import os
from time import perf_counter
from typing import Any, Callable, TypeVar

from torch._C import DisableTorchFunction

Result = TypeVar("Result")
DEBUG = bool(os.environ.get("SHAPEBISECT_DEBUG"))


class Guard:
    def __init__(self) -> None:
        self.dropped = 0
        """How many pieces of work failed. An op that is not recorded leaves an input in its place."""
        self.first_error = ""
        self.seconds = 0.0

    def __call__(self, work: Callable[..., Result], *args: Any) -> Result | None:
        """Do the work where no mode and no tensor subclass sees it. None, if it fails."""
        started = perf_counter()
        try:
            with DisableTorchFunction():
                return work(*args)
        except Exception as error:
            if DEBUG and not isinstance(error, (MemoryError, RecursionError)):
                raise
            self.dropped += 1
            self.first_error = self.first_error or f"{type(error).__name__} in {work.__name__}"
            return None
        finally:
            self.seconds += perf_counter() - started
