"""Saves the run's survey, in which the tool looks for suspicions."""

from __future__ import annotations

import contextlib
import os
import time
from typing import TYPE_CHECKING

from .. import capture_file
from ..protocol import SURVEY_FILE, FailureEntry, Header
from . import writes

if TYPE_CHECKING:
    from . import Session


def save_survey(session: Session) -> None:
    tracer, places = session.tracer, session.places
    if tracer is None or tracer.survey is None or session.child:
        return
    concluded = tracer.recorder.guard(tracer.survey.conclude)
    if concluded is None:
        return
    trace, blobs = concluded
    header = Header(
        time=time.time(),
        failure=FailureEntry(kind="suspicion", phase="python", error="", message=""),
        facts={},
        untraced="",
        entry="",
        sources=places.sources(),
        roots=[places.cwd, *places.roots],
        trace=trace,
    )
    with contextlib.suppress(OSError), writes.uncounted():
        capture_file.write(os.path.join(session.plan.folder, SURVEY_FILE), header, blobs)
