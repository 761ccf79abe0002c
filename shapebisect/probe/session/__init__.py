"""One recorded run: starts the tracer when torch is imported, and has a capture saved when the run fails."""

from __future__ import annotations

import contextlib
import json
import os
import re
import warnings
from types import ModuleType
from typing import TYPE_CHECKING, Any, Callable

from .. import capture_file
from ..frames import hide_in_traceback, redirect_warnings
from ..imports import when_imported
from ..incident import Incident, Stop
from ..places import Places
from ..protocol import COMPARISONS_FILE, Plan, TestEntry, warning_filter
from . import children, collector, crashes, randomness, ranks, writes
from .captures import Captures
from .endings import Endings
from .logged import on_formatting
from .surveys import save_survey
from .watchdog import Watchdog

if TYPE_CHECKING:
    from ..tracer import Tracer

OLDEST_TRACED = (2, 1)

running: Session | None = None


def start(plan_path: str) -> Session:
    with open(plan_path, encoding="utf-8") as file:
        return Session(Plan.from_json(file.read())).begin()


def start_child(plan_json: str) -> None:
    Session(Plan.from_json(plan_json), child=True).begin()


def _add_pytest_hooks(config: Any) -> None:
    """Not with `-p`, which xdist would hand on to workers that have no probe."""
    config.default_plugins = (*config.default_plugins, f"{__name__}.pytest_hooks")


class Session:
    def __init__(self, plan: Plan, child: bool = False) -> None:
        self.plan = plan
        self.child = child
        self.places = Places(plan.cwd, plan.target if plan.kind != "module" else None, plan.own)
        self.tracer: Tracer | None = None
        self.untraced = "torch was not imported"
        self.ended = False
        self.beats = 0
        """Progress that is no tensor op, such as the end of a cell."""
        self.test: TestEntry | None = None
        """The test that pytest is running."""
        self.captures = Captures(self)
        self.endings = Endings(self)
        self.watchdog = Watchdog(self)

    def begin(self) -> Session:
        global running
        running = self
        if not self.plan.standalone:
            crashes.leave_no_core()
            collector.spare_torch()
            if not self.child:
                writes.start(self.plan.folder)
                randomness.remember(self.plan.folder, self.plan.rerun is not None)
        when_imported("torch", self._trace)
        if os.path.basename(self.plan.target) == "pytest" and not self.child:
            when_imported("_pytest.config", _add_pytest_hooks)
        children.follow(self.plan, self._forked, lambda: not self.ended)
        on_formatting(self.endings.formatted)
        redirect_warnings()
        for pattern in self.plan.fail_on_warning:
            warnings.filterwarnings("error", warning_filter(pattern))
        self.watchdog.watch_for_crashes()
        self.watchdog.watch_for_stalls()
        if not self.child:
            ranks.watch_for_termination(self)
        return self

    def resume(self, plan: Plan) -> None:
        self.plan = plan
        self.ended = False
        self.captures.start_over()
        self.watchdog.watch_for_crashes()
        if self.tracer is not None:
            self.tracer.switch(True)

    def pause(self) -> None:
        self.ran_to_its_end()
        self.finish()
        self.endings.forget_logged_error()
        if self.tracer is not None:
            self.tracer.switch(False)

    def finish(self) -> None:
        self.ended = True

    def _trace(self, torch: ModuleType) -> None:
        version = getattr(torch, "__version__", "0")
        if tuple(int(part) for part in re.findall(r"\d+", version)[:2]) < OLDEST_TRACED:
            self.untraced = f"torch {version} is too old to trace"
            return
        try:
            from ..tracer import Tracer

            self.tracer, self.untraced = Tracer(self), ""
        except Exception as error:  # the user's import of torch must not fail on our account
            self.untraced = f"this torch cannot be traced ({type(error).__name__}: {error})"

    def _forked(self) -> None:
        self.child = True
        self.captures.start_over()
        self.endings.forget_logged_error()
        self.watchdog.watch_for_stalls()  # threads do not survive a fork

    def progress(self) -> int:
        return self.beats + (self.tracer.recorder.progress if self.tracer else 0)

    def refuse(self, reason: str) -> None:
        """Tell the waiting tool that this is bad input, and no failure to reduce."""
        self.finish()
        capture_file.refuse(self.plan.folder, reason)

    def fail(self, error: BaseException, show: Callable[[], None] | None = None) -> None:
        """Save the capture of an exception, and take the probe's frames out of its traceback.

        `show` prints the exception. It comes before the capture, which the tool does not wait beyond.
        """
        if isinstance(error, Stop):
            return
        refusal = self.endings.unparsable(error)
        if refusal:
            self.refuse(refusal)
            return
        incident = self.endings.incident_of(error)
        hide_in_traceback(error)
        if show is not None:
            with self.endings.unheeded():
                show()
        self.captures.save(incident)

    def stop(self, incident: Incident) -> None:
        """The tracer saw a failure that raises nothing."""
        if self.captures.any_saved and not self.child:
            return
        incident.goes_on = self.plan.standalone
        self.captures.save(incident)
        if not self.plan.standalone:
            raise Stop

    def ran_to_its_end(self) -> None:
        """Make the checks that were put off, and tell the tool how much was compared."""
        if self.plan.ranks and not self.child:
            ranks.note_the_end(self)
        if self.tracer is None or self.ended:
            return
        with contextlib.suppress(Stop):
            self.tracer.finish_checks()
        save_survey(self)
        comparison = self.tracer.comparison
        if comparison is not None and not self.child:
            path = os.path.join(self.plan.folder, COMPARISONS_FILE)
            with contextlib.suppress(OSError), writes.uncounted(), open(path, "w") as file:
                json.dump(comparison.counts, file)
