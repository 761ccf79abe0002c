"""Walks stacks and tracebacks, and keeps the probe's frames out of those that the user sees."""

from __future__ import annotations

import dis
import os
import sys
import traceback
import warnings
from types import FrameType, TracebackType
from typing import TYPE_CHECKING, Any, Sequence

if TYPE_CHECKING:
    Frames = list[tuple[FrameType, int]]
    """Each frame with the offset of the instruction that it stood at, outermost first."""

_HERE = os.path.join(os.path.dirname(__file__), "")
_DETOUR = "handle_torch_function"


def frames_of(entry: TracebackType | None) -> Frames:
    """The frames that an exception left."""
    return [(it.tb_frame, it.tb_lasti) for it in _entries(entry)]


def frames_above(frame: FrameType | None) -> Frames:
    frames = []
    while frame is not None:
        frames.append((frame, frame.f_lasti))
        frame = frame.f_back
    return frames[::-1]


def _entries(entry: TracebackType | None) -> list[TracebackType]:
    entries = []
    while entry is not None:
        entries.append(entry)
        entry = entry.tb_next
    return entries


def is_ours(filename: str) -> bool:
    return filename.startswith(_HERE)


def outside_caller() -> FrameType:
    """The nearest running frame that is not the probe's."""
    frame = sys._getframe(1)
    while frame.f_back is not None and is_ours(frame.f_code.co_filename):
        frame = frame.f_back
    return frame


def _visible(stack: Sequence[tuple[str, str]]) -> list[int]:
    """Which of these files and functions, outermost first, would be on the stack without the probe."""
    shown: list[int] = []
    for index, (filename, _) in enumerate(stack):
        if not is_ours(filename):
            shown.append(index)
        elif index and stack[index - 1][1] == _DETOUR:
            # A function of torch's that is written in Python hands itself to the mode, and is called again.
            del shown[-2:]
    return shown


def _visible_frames(frames: Sequence[FrameType]) -> list[int]:
    return _visible([(frame.f_code.co_filename, frame.f_code.co_name) for frame in frames])


def hide_in_summary(stack: traceback.StackSummary) -> None:
    stack[:] = [stack[index] for index in _visible([(entry.filename, entry.name) for entry in stack])]


def hide_in_traceback(error: BaseException) -> None:
    """Unlink the probe's frames from an exception, and from those that led to it."""
    chain = [error]
    for link in chain:
        entries = _entries(link.__traceback__)
        following = None
        for index in reversed(_visible_frames([entry.tb_frame for entry in entries])):
            entries[index].tb_next, following = following, entries[index]
        link.__traceback__ = following
        for earlier in (link.__cause__, link.__context__):
            if earlier is not None and not any(earlier is known for known in chain):
                chain.append(earlier)


def own_error(error: BaseException, frames: Frames) -> str:
    """Where the probe itself raised this, if it did.

    The probe hands every call on as `function(*args, **kwargs)`, so what is raised at any other instruction
    is its own. Memory and stack run out in whichever frame comes next.
    """
    if not frames or isinstance(error, (MemoryError, RecursionError)) or not isinstance(error, Exception):
        return ""
    frame, offset = frames[-1]
    code = frame.f_code
    if not is_ours(code.co_filename) or dis.opname[code.co_code[offset]] == "CALL_FUNCTION_EX":
        return ""
    return f"{type(error).__name__} in {code.co_name}, {os.path.basename(code.co_filename)}"


def redirect_warnings() -> None:
    """Charge a warning that lands on one of the probe's frames to the line that it would have had."""
    show = warnings._showwarnmsg  # type: ignore[attr-defined]

    def show_or_redirect(warning: Any) -> None:
        frames = [frame for frame, _ in frames_above(sys._getframe(1))]
        where = (warning.filename, warning.lineno)
        charged = [at for at, it in enumerate(frames) if (it.f_code.co_filename, it.f_lineno) == where]
        visible = _visible_frames(frames)
        if not charged or charged[-1] in visible or not visible:
            show(warning)
            return
        # Or this line would count as warned of, whichever of the user's lines comes next.
        frames[charged[-1]].f_globals.get("__warningregistry__", {}).clear()
        level = min(len(frames) - charged[-1], len(visible))
        frame = frames[visible[-level]]
        warnings.warn_explicit(
            warning.message,
            warning.category,
            frame.f_code.co_filename,
            frame.f_lineno,
            frame.f_globals.get("__name__", "<string>"),
            frame.f_globals.setdefault("__warningregistry__", {}),
        )

    warnings._showwarnmsg = show_or_redirect  # type: ignore[attr-defined]
