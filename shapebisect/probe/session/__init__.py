"""One recorded run: starts the tracer when torch is imported, and writes the capture when the run fails."""

from __future__ import annotations

import collections
import contextlib
import os
import re
import sys
import threading
import time
import traceback
from types import FrameType
from typing import Any

from .. import capture_file
from ..expressions import missing_name
from ..imports import when_imported
from ..places import PROBE_FOLDER, USER, Places, frames_above, frames_of
from ..protocol import Plan
from . import children, collector, crashes, randomness, writes
from .logged import Logged, handler_exits, on_formatting

OLDEST_TRACED = (2, 1)
MOST_NOTED_ALIKE, MOST_NOTED = 3, 12
"""A child cannot know which of the exceptions that it logs or relays its parent will die of."""
CHILD_PATIENCE = 0.7
"""A child reports a stall this much sooner, so that its capture is there when its parent gives up."""
ENDED_ITSELF = "it ended itself, and no exception led to that"

running: Session | None = None


class Stop(BaseException):
    """Ends a run whose failure raises nothing. No `except Exception` catches it."""


def start(plan_path: str) -> Session:
    with open(plan_path, encoding="utf-8") as file:
        return Session(Plan.from_json(file.read())).begin()


def start_child(plan_json: str) -> None:
    Session(Plan.from_json(plan_json), child=True).begin()


def format_error(error: BaseException) -> str:
    """The traceback as Python would have printed it without the probe's frames."""
    text = "".join(traceback.format_exception(type(error), error, error.__traceback__))
    ours = rf'^  File "{re.escape(PROBE_FOLDER)}[^\n]*\n(?:    [^\n]*\n)*'
    detour = r"(?:in handle_torch_function\n|\n    return handle_torch_function\(.*\n)"
    detours = rf"^  File [^\n]*{detour}(?:    [^\n]*\n)*"
    return re.sub(f"{ours}|{detours}", "", text, flags=re.M)


def _say(text: str) -> None:
    with contextlib.suppress(OSError, ValueError):
        print(f"shapebisect: {text}", file=sys.stderr, flush=True)


def _message(error: BaseException) -> str:
    try:
        return str(error)
    except Exception:
        return "<exception str() failed>"


def _phase_by_frames(failure: dict[str, Any], frames: list[tuple[FrameType, int]]) -> str:
    """The phase of a run that could not be traced."""
    modules = " ".join(str(frame.f_globals.get("__name__")) for frame, _ in frames)
    phases = (("torch.autograd", "backward"), ("torch.optim", "optimizer"), ("torch.utils.data", "data"))
    in_torch = failure["error"] == "RuntimeError" or "torch" in modules
    return next(
        (phase for module, phase in phases if module in modules), "forward" if in_torch else failure["phase"]
    )


class Session:
    def __init__(self, plan: Plan, child: bool = False) -> None:
        self.plan = plan
        self.child = child
        script = plan.target if plan.kind != "module" else None
        self.places = Places(plan.cwd, script, plan.own)
        self.tracer: Any = None
        self.untraced = "torch was not imported"
        self.captures = 0
        self.ended = False
        self.beats = 0
        """Progress that is no tensor op, such as the end of a cell."""
        self._logged: Logged | None = None
        self._noted: collections.Counter[object] = collections.Counter()
        self._saved: set[object] = set()
        self._busy = False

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
        children.follow(self.plan, self._forked, lambda: not self.ended)
        self.watch_for_crashes()
        on_formatting(self._formatted)
        self._watch_for_stalls()
        return self

    def _watch_for_stalls(self) -> None:
        if self.plan.timeout:
            seconds = self.plan.timeout * (CHILD_PATIENCE if self.child else 1)
            crashes.on_stall(seconds, self._progress, self._stalled, self.plan.folder, self.child)

    def resume(self, plan: Plan) -> None:
        self.plan = plan
        self.ended = False
        self._saved.clear()
        self.watch_for_crashes()
        if self.tracer is not None:
            self.tracer.training.watches_nan = plan.nan
            self.tracer.switch(True)

    def pause(self) -> None:
        self.finish()
        self.forget_logged_error()
        if self.tracer is not None:
            self.tracer.switch(False)

    def watch_for_crashes(self) -> None:
        crashes.on_crash(self._note_crash, self._crashed)

    def _trace(self, torch: Any) -> None:
        version = tuple(int(part) for part in re.findall(r"\d+", getattr(torch, "__version__", "0"))[:2])
        if version < OLDEST_TRACED:
            self.untraced = f"torch {getattr(torch, '__version__', '?')} is too old to trace"
            return
        try:
            from ..tracer import Tracer

            self.tracer, self.untraced = Tracer(self), ""
            if self.plan.rerun:
                self.tracer.recorder.last_tick = self.plan.rerun.crash_tick
                self.tracer.recorder.on_last_tick = self._about_to_crash
        except Exception as error:  # the user's import of torch must not fail on our account
            self.untraced = f"this torch cannot be traced ({type(error).__name__}: {error})"

    def _forked(self) -> None:
        self.child, self._busy, self._logged = True, False, None
        self._saved.clear()
        self._watch_for_stalls()  # threads do not survive a fork

    def _progress(self) -> int:
        return self.beats + (int(self.tracer.recorder.ticks) if self.tracer else 0)

    def _formatted(self, error: Exception) -> None:
        if self._busy or self.ended:
            return
        self._logged = Logged(error, self.places, self._progress())
        frames = frames_of(error.__traceback__)
        if not self.child or not frames:
            return
        catcher = str(frames[0][0].f_globals.get("__name__"))
        if catcher == "multiprocessing.process":
            self.fail(error)
        elif not self.plan.standalone or catcher.startswith(children.RELAYS):
            alike = (type(error), catcher, frames[-1][0].f_code, frames[-1][1])
            if self._noted[alike] < MOST_NOTED_ALIKE and sum(self._noted.values()) < MOST_NOTED:
                self._noted[alike] += 1
                self.fail(error, fatal=False)

    def forget_logged_error(self) -> None:
        """The script went on from it, and its frames hold tensors alive."""
        self._logged = None

    def exiting(
        self, status: object, handling: BaseException | None, frames: list[tuple[FrameType, int]]
    ) -> None:
        """The script ends itself. If it does so over an exception, that is the failure."""
        if status is None or (isinstance(status, int) and status == 0):
            return
        logged = self._logged
        if isinstance(handling, Exception) and handler_exits(handling, [it for it, _ in frames], self.places):
            self.fail(handling)
        elif logged is not None and logged.explains_exit(self._progress()):
            self.fail(logged.error)
        elif not self.child:
            message = f"exit status {status}" if isinstance(status, int) else str(status)
            failure = {"kind": "exception", "phase": "python", "error": "SystemExit", "message": message}
            self._write(failure, frames, None, {})

    def finish(self) -> None:
        self.ended = True

    def refuse(self, reason: str) -> None:
        """Tell the waiting tool that this is bad input, and no failure to reduce."""
        self.finish()
        capture_file.refuse(self.plan.folder, reason)

    def unparsable(self, error: BaseException) -> str:
        """The one line for a syntax error in a file of the user's; else nothing."""
        if self.child or self.plan.standalone or self.plan.kind not in ("script", "module"):
            return ""
        if not isinstance(error, SyntaxError) or not str(error.filename).endswith(".py"):
            return ""
        filename = str(error.filename)
        where = f"{self.places.relative(filename)}:{error.lineno}"
        return f"{where}: {type(error).__name__}: {error.msg}" if self.places[filename] == USER else ""

    def fail(self, error: BaseException, fatal: bool = True) -> None:
        if isinstance(error, Stop):
            return
        if self.unparsable(error):
            self.refuse(self.unparsable(error))
            return
        error = self._underlying(error)
        frames = frames_of(error.__traceback__)
        if frames:  # a caught exception's traceback starts only at the frame that caught it
            frames = frames_above(frames[0][0].f_back) + frames
        name = type(error).__name__
        failure = {"kind": "exception", "phase": "python", "error": name, "message": _message(error)}
        self._write(failure, frames, error, {} if fatal else {"survived": True})

    def _underlying(self, error: BaseException) -> BaseException:
        """The op's own error, where someone has only dressed it up with `raise ... from`."""
        cause: BaseException | None = error
        for _ in range(8):
            if cause is None or self.tracer is None:
                break
            if self.tracer.saw_raise(frames_of(cause.__traceback__)):
                return cause
            cause = cause.__cause__
        return error

    def stop(self, kind: str, phase: str, message: str, facts: dict[str, Any]) -> None:
        """The tracer saw a failure that raises nothing."""
        if self._saved and not self.child:
            return
        failure = {"kind": kind, "phase": phase, "error": "AssertionError", "message": message}
        self._write(failure, frames_above(sys._getframe()), None, facts)
        if not self.plan.standalone:
            raise Stop

    def _frame_at_work(self, thread: int | None) -> FrameType | None:
        frames = sys._current_frames()
        candidates = [
            frames.get(thread or 0),
            frames.get(threading.main_thread().ident or 0),
            *frames.values(),
        ]
        running = [
            frame for frame in candidates if frame and self.tracer and self.tracer.is_running_op(frame)
        ]
        ours = [frame for frame in candidates if frame and self.places.user_stack(self.places.sites(frame))]
        return (running or ours or candidates)[0]

    def _note_crash(self, name: str) -> None:
        """Tell the tool the signal and the op's number, in case the process is too damaged for a capture."""
        if self.child or self.plan.standalone:
            return
        with contextlib.suppress(OSError):
            note = os.open(os.path.join(self.plan.folder, "crash"), os.O_CREAT | os.O_WRONLY)
            os.write(note, f"{name} {self.tracer.recorder.ticks if self.tracer else 0}".encode())
            # Last, since even this may crash.
            if self.tracer and not any(map(self.tracer.is_running_op, sys._current_frames().values())):
                os.write(note, b" outside")

    def _about_to_crash(self) -> None:
        if self.plan.rerun and not self.child:
            self._crashed(self.plan.rerun.crash_signal, threading.get_ident())
            with contextlib.suppress(Exception):
                sys.stdout.flush()
            os._exit(1)

    def _crashed(self, name: str, thread: int) -> None:
        failure = {"kind": "signal", "phase": "python", "error": name, "message": f"killed by {name}"}
        self._write(failure, frames_above(self._frame_at_work(thread)), None, {})

    def _stalled(self) -> None:
        at_work = self._frame_at_work(None)
        names = {thread.ident: thread.name for thread in threading.enumerate()}
        stacks = [
            f"Thread {names.get(ident, ident)}:\n"
            + "".join(line for line in traceback.format_stack(frame) if PROBE_FOLDER not in line)
            for ident, frame in sys._current_frames().items()
            if ident != threading.get_ident()
        ]
        message = f"no progress for {self.plan.timeout:g} s"
        failure = {"kind": "hang", "phase": "python", "error": "Timeout", "message": message}
        failure["traceback"] = "\n".join(stacks)
        if self.child:  # an idle worker is not stuck, and it is for the parent to end the run
            if self.tracer is not None and self.tracer.is_running_op(at_work):
                self._write(failure, frames_above(at_work), None, {"survived": True})
            return
        self._write(failure, frames_above(at_work), None, {})
        with contextlib.suppress(Exception):
            sys.stdout.flush()
            os.write(2, failure["traceback"].encode(errors="replace"))
        os._exit(1)

    def _write(
        self,
        failure: dict[str, Any],
        frames: list[tuple[FrameType, int]],
        error: BaseException | None,
        facts: dict[str, Any],
    ) -> None:
        standalone = self.plan.standalone
        # With no tool waiting, the program goes on after a NaN or a dead thread, and may then fail otherwise.
        sort = (failure["kind"], threading.current_thread() is threading.main_thread()) if standalone else ()
        only_exits = failure["error"] == "SystemExit"
        if self._busy or self.ended or sort in self._saved or (only_exits and self._saved):
            return
        if not facts.get("survived"):
            self._saved.add(sort)
        self._busy = True
        try:
            header, blobs = self._describe(failure, frames, error, facts)
            path = self._capture_path()
            with writes.uncounted():
                capture_file.write(path, header, blobs)
            self.captures += 1
            if standalone:
                _say(f"wrote {self.places.relative(path)}")
        except Exception as problem:  # the program's own ending must not change on our account
            reason = getattr(problem, "strerror", None) or f"{type(problem).__name__}: {problem}"
            if standalone:
                _say(f"cannot write a capture to {self.plan.folder}: {reason}")
            elif not self.child:
                folder = os.path.dirname(self.plan.folder)
                self.refuse(f"the script failed, but its state cannot be saved in {folder}: {reason}")
        finally:
            self._busy = False

    def _capture_path(self) -> str:
        plan = self.plan
        name = f"child-{os.getpid()}-{self.captures}" if self.child else "main"
        if plan.standalone:
            os.makedirs(plan.folder, exist_ok=True)
            run = plan.run_name
            name = f"{run}.{name}" if self.child else run + f".{self.captures + 1}" * bool(self.captures)
        return os.path.join(plan.folder, name + ".capture")

    def _describe(
        self,
        failure: dict[str, Any],
        frames: list[tuple[FrameType, int]],
        error: BaseException | None,
        facts: dict[str, Any],
    ) -> tuple[dict[str, Any], list[bytes]]:
        from ..environment.torch_build import torch_facts

        now = time.time()
        failure["stack"] = self.places.user_stack([(frame.f_code, at) for frame, at in reversed(frames)])
        if error is not None:
            failure["traceback"] = format_error(error)
            facts["missing"] = missing_name(error, self.places, *frames[-1]) if frames else None
        header: dict[str, Any] = {"time": now, "failure": failure, "facts": facts, "untraced": self.untraced}
        blobs: list[bytes] = []
        if failure["error"] == "SystemExit":
            header["untraced"] = ENDED_ITSELF
        elif self.tracer is not None:
            try:
                header["trace"], blobs = self.tracer.conclude(failure, frames, error, facts)
            except Exception as problem:  # the failure itself is still worth reporting
                if os.environ.get("SHAPEBISECT_DEBUG"):
                    traceback.print_exc()
                header["untraced"] = f"the trace could not be saved ({type(problem).__name__}: {problem})"
        if "trace" not in header and "torch" in sys.modules and failure["error"] != "SystemExit":
            failure["phase"] = _phase_by_frames(failure, frames)
        if "torch" in sys.modules:
            with contextlib.suppress(Exception):
                header["torch"] = torch_facts(sys.modules["torch"])
        if self.plan.standalone:
            from ..environment import collect

            with contextlib.suppress(Exception):
                header["environment"] = collect(header.get("torch"))
        main = getattr(sys.modules["__main__"], "__file__", None)
        header["entry"] = self.places.relative(main) if main and PROBE_FOLDER not in main else ""
        header["sources"] = self.places.sources()
        header["roots"] = [self.places.cwd, *self.places.roots]
        return header, blobs
