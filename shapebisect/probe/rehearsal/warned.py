"""Notes the warnings of a copy, which may show an edit to be wrong although the program runs."""

from __future__ import annotations

import linecache
import sys
import traceback
import warnings
from types import FrameType
from typing import Any

MOST_WARNINGS, LONGEST_MESSAGE = 100, 500


def _code_at(frame: FrameType, line: int) -> str:
    return linecache.getline(frame.f_code.co_filename, line).strip()


def watch_warnings(noted: list[tuple[str, str, list[str]]]) -> None:
    show, warn = warnings.showwarning, warnings.warn

    def note(message: Any, category: Any) -> None:
        kind = type(message) if isinstance(message, Warning) else category or UserWarning
        warning = (kind.__name__, str(message)[:LONGEST_MESSAGE])
        if len(noted) < MOST_WARNINGS and all(warning != other[:2] for other in noted):
            noted.append((*warning, [_code_at(*frame) for frame in traceback.walk_stack(sys._getframe())]))

    def showing(message: Any, category: Any, *args: Any, **kwargs: Any) -> None:
        note(message, category)
        show(message, category, *args, **kwargs)

    def warning(message: Any, category: Any = None, stacklevel: int = 1, *args: Any, **kwargs: Any) -> None:
        # Many programs turn all warnings off, that of a loss which broadcasts too.
        if str(sys._getframe(1).f_globals.get("__name__")).startswith("torch.nn."):
            note(message, category)
        warn(message, category, stacklevel + 1, *args, **kwargs)

    warnings.showwarning, warnings.warn = showing, warning
