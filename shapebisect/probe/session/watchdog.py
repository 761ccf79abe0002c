"""Saves a capture when the program crashes or is stuck, where no exception tells of it."""

from __future__ import annotations

import contextlib
import os
import sys
import threading
import traceback
from types import FrameType
from typing import TYPE_CHECKING

from ..frames import frames_above, hide_in_summary
from ..incident import Incident
from . import crashes, stalls, writes

if TYPE_CHECKING:
    from . import Session

CHILD_PATIENCE = 0.7
"""A child reports a stall this much sooner, so that its capture is there when its parent gives up."""


def _all_stacks() -> str:
    names = {thread.ident: thread.name for thread in threading.enumerate()}
    stacks = []
    for ident, frame in sys._current_frames().items():
        if ident != threading.get_ident():
            stack = traceback.extract_stack(frame)
            hide_in_summary(stack)
            stacks.append(f"Thread {names.get(ident, ident)}:\n" + "".join(stack.format()))
    return "\n".join(stacks)


class Watchdog:
    def __init__(self, session: Session) -> None:
        self._session = session

    def watch_for_crashes(self) -> None:
        crashes.on_crash(self._note_crash, self._crashed)

    def watch_for_stalls(self) -> None:
        session, plan = self._session, self._session.plan
        if plan.timeout:
            seconds = plan.timeout * (CHILD_PATIENCE if session.child else 1)
            stalls.on_stall(seconds, session.progress, self._stalled, plan.folder, session.child)

    def about_to_crash(self) -> None:
        """An earlier run died in the next op, too badly to be captured."""
        rerun = self._session.plan.rerun
        if rerun is not None and not self._session.child:
            self._crashed(rerun.crash_signal, threading.get_ident())
            with contextlib.suppress(Exception):
                sys.stdout.flush()
            os._exit(1)

    def _is_running_op(self, frame: FrameType | None) -> bool:
        return self._session.tracer is not None and self._session.tracer.is_running_op(frame)

    def _frame_at_work(self, thread: int | None) -> FrameType | None:
        places, frames = self._session.places, sys._current_frames()
        likeliest = [frames.get(thread or 0), frames.get(threading.main_thread().ident or 0)]
        candidates = [frame for frame in [*likeliest, *frames.values()] if frame is not None]
        running = [frame for frame in candidates if self._is_running_op(frame)]
        users = [frame for frame in candidates if places.user_stack(places.sites(frame))]
        return (running or users or candidates)[0]

    def _note_crash(self, name: str) -> None:
        """Tell the tool the signal and the op's number, in case the process is too damaged for a capture."""
        session = self._session
        if session.child or session.plan.standalone:
            return
        with contextlib.suppress(OSError):
            note = os.open(os.path.join(session.plan.folder, "crash"), os.O_CREAT | os.O_WRONLY)
            os.write(note, f"{name} {session.tracer.recorder.ticks if session.tracer else 0}".encode())
            # Last, since even this may crash.
            if session.tracer and not any(map(self._is_running_op, sys._current_frames().values())):
                os.write(note, b" outside")
        with writes.uncounted():
            pass

    def _crashed(self, name: str, thread: int) -> None:
        frames = frames_above(self._frame_at_work(thread))
        self._session.captures.save(Incident.of("signal", name, f"killed by {name}", frames))

    def _stalled(self) -> None:
        session, at_work = self._session, self._frame_at_work(None)
        message = f"no progress for {session.plan.timeout:g} s"
        incident = Incident.of("hang", "Timeout", message, frames_above(at_work))
        incident.failure["traceback"] = stacks = _all_stacks()
        if session.child:  # an idle worker is not stuck, and it is for the parent to end the run
            if self._is_running_op(at_work):
                incident.facts["survived"] = True
                session.captures.save(incident)
            return
        session.captures.save(incident)
        with contextlib.suppress(Exception):
            sys.stdout.flush()
            os.write(2, stacks.encode(errors="replace"))
        os._exit(1)
