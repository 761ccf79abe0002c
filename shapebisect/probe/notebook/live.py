"""Records a live kernel, and keeps a description of its last error until it is asked for."""

from __future__ import annotations

import contextlib
import os
import sys
from dataclasses import replace
from typing import Any

from .. import capture_file
from ..frames import hide_in_traceback
from ..session import standalone
from ..session.captures import Description


class Live:
    """Whatever else a failure leaves, such as a worker's capture or that of a crash, goes to `folder`."""

    def __init__(self, shell: Any, folder: str) -> None:
        plan = replace(standalone.plan_for(folder, "notebook", nan=False), kind=standalone.LIVE)
        self._undo = contextlib.ExitStack()
        self._session = self._undo.enter_context(standalone.session_for(plan, shell))
        self._undo.callback(setattr, shell, "showtraceback", shell.showtraceback)
        self._last: Description | None = None
        self._show, shell.showtraceback = shell.showtraceback, self._note_and_show
        self.already_shown: BaseException | None = None
        """An error that is raised once more only so that its cell counts as failed."""
        earlier = getattr(sys, "last_value", None)
        if isinstance(earlier, Exception):
            self._note(earlier)

    def close(self) -> None:
        self._undo.close()

    def _note_and_show(self, *args: Any, **kwargs: Any) -> None:
        error = sys.exc_info()[1]
        if error is not None and error is self.already_shown:
            self.already_shown = None
            return
        # Now, since the next cell may change the tensors. A mistyped magic is no error to explain.
        if isinstance(error, Exception) and type(error).__name__ != "UsageError":
            with contextlib.suppress(Exception):
                self._note(error)
        self._show(*args, **kwargs)

    def _note(self, error: Exception) -> None:
        self._last = None
        incident = self._session.endings.incident_of(error)
        incident.goes_on = True
        hide_in_traceback(error)
        self._last = self._session.captures.describe(incident)

    def save(self) -> str | None:
        """Write the last error's capture, and return its path."""
        if self._last is None:
            return None
        header, blobs = self._last
        plan = self._session.plan
        header["sources"] = self._session.places.sources()
        os.makedirs(plan.folder, exist_ok=True)
        path = os.path.join(plan.folder, f"{plan.run_name}.capture")
        capture_file.write(path, header, blobs)
        return path
