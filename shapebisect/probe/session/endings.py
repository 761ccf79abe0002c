"""Decides which exception, if any, a program ends over: one that it raises, logs, relays or exits on."""

from __future__ import annotations

import collections
import contextlib
import time
from typing import TYPE_CHECKING, Iterator

from ..frames import frames_above, frames_of
from ..incident import Incident
from ..passive import forget_locals
from ..places import USER
from . import children
from .captures import Description
from .logged import Logged, handler_exits

if TYPE_CHECKING:
    from ..frames import Frames
    from . import Session

MOST_NOTED_ALIKE, MOST_NOTED = 3, 12
"""A child cannot know which of the exceptions that it logs or relays its parent will die of."""
MOST_CAUSES = 8
FREE_SECONDS, SHARE_OF_THE_RUN = 1.0, 0.02
"""How long the tracing of exceptions that are only logged may take."""


def _message(error: BaseException) -> str:
    try:
        return str(error)
    except Exception:
        return "<exception str() failed>"


class Endings:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._logged: tuple[Logged, Description] | None = None
        self._noted: collections.Counter[object] = collections.Counter()
        self._unheeded = False
        self._began, self._spent = time.monotonic(), 0.0

    def incident_of(self, error: BaseException) -> Incident:
        error = self._underlying(error)
        frames = frames_of(error.__traceback__)
        if frames:  # a caught exception's traceback starts only at the frame that caught it
            frames = frames_above(frames[0][0].f_back) + frames
        incident = Incident.of("exception", type(error).__name__, _message(error), frames)
        incident.error = error
        return incident

    def _underlying(self, error: BaseException) -> BaseException:
        """The op's own error, where someone has only dressed it up with `raise ... from`."""
        tracer = self._session.tracer
        cause: BaseException | None = error
        for _ in range(MOST_CAUSES):
            if cause is None or tracer is None:
                break
            if tracer.saw_raise(frames_of(cause.__traceback__)):
                return cause
            cause = cause.__cause__
        return error

    def unparsable(self, error: BaseException) -> str:
        """The one line for a syntax error in a file of the user's; else nothing."""
        plan, places = self._session.plan, self._session.places
        if self._session.child or plan.standalone or plan.kind not in ("script", "module"):
            return ""
        if not isinstance(error, SyntaxError) or not str(error.filename).endswith(".py"):
            return ""
        filename = str(error.filename)
        where = f"{places.relative(filename)}:{error.lineno}"
        return f"{where}: {type(error).__name__}: {error.msg}" if places[filename] == USER else ""

    @contextlib.contextmanager
    def unheeded(self) -> Iterator[None]:
        """For showing an exception that is already known to be the failure."""
        self._unheeded = True
        try:
            yield
        finally:
            self._unheeded = False

    def formatted(self, error: Exception) -> None:
        """Someone is logging or relaying this exception."""
        session = self._session
        if self._unheeded or session.captures.busy or session.ended:
            return
        frames = frames_of(error.__traceback__)
        if not session.child:
            self._remember(error, frames)
        elif frames:
            self._note_in_child(error, frames)

    def _remember(self, error: Exception, frames: Frames) -> None:
        """It is described now and not at the exit, since keeping it would keep its frames' tensors alive."""
        session, started = self._session, time.monotonic()
        why_no_trace = ""
        if not any(session.places[frame.f_code.co_filename] == USER for frame, _ in frames):
            why_no_trace = "a library logged the exception, and none of your code was in its traceback"
        elif self._spent > FREE_SECONDS + SHARE_OF_THE_RUN * (started - self._began):
            why_no_trace = "it logged too many exceptions to trace each"
        incident = self.incident_of(error)
        incident.goes_on = True
        described = session.captures.describe(incident, why_no_trace)
        self._logged = Logged(error, session.places, session.progress()), described
        for frame, _ in incident.frames:
            forget_locals(frame)
        self._spent += time.monotonic() - started

    def _note_in_child(self, error: Exception, frames: Frames) -> None:
        session = self._session
        catcher = str(frames[0][0].f_globals.get("__name__"))
        if catcher == "multiprocessing.process":
            session.fail(error)
            return
        if session.plan.standalone and not catcher.startswith(children.RELAYS):
            self._remember(error, frames)
            return
        alike = (type(error), catcher, frames[-1][0].f_code, frames[-1][1])
        if self._noted[alike] < MOST_NOTED_ALIKE and sum(self._noted.values()) < MOST_NOTED:
            self._noted[alike] += 1
            incident = self.incident_of(error)
            incident.facts["survived"] = incident.goes_on = True
            session.captures.save(incident)

    def forget_logged_error(self) -> None:
        """The program went on from it."""
        self._logged = None

    def release_ended_frames(self) -> None:
        if self._logged is not None:
            self._logged[0].release_ended_frames()

    def exiting(self, status: object, handling: BaseException | None, frames: Frames) -> None:
        """The program ends itself. If it does so over an exception, that is the failure."""
        session = self._session
        if status is None or (isinstance(status, int) and status == 0):
            session.ran_to_its_end()
        elif isinstance(handling, Exception) and handler_exits(handling, frames, session.places):
            session.fail(handling)
        elif self._logged is not None and self._logged[0].explains_exit(session.progress()):
            described = self._logged[1]
            session.captures.save(Incident(described.header["failure"], []), described)
        elif not session.child:
            message = f"exit status {status}" if isinstance(status, int) else str(status)
            session.captures.save(Incident.of("exception", "SystemExit", message, frames))
