"""One recorded run: starts the tracer when torch is imported, and writes the capture when the run fails."""

from __future__ import annotations

import contextlib
import json
import os
import re
import sys
import threading
import time
import traceback
from types import FrameType
from typing import Any, NoReturn

from . import capture_file, children, emergencies, randomness, writes
from .expressions import missing_name
from .imports import when_imported
from .places import PROBE_FOLDER, Places, frames_above, frames_of

OLDEST_TRACED = (2, 1)
MOST_CHILD_CAPTURES = 3


class Stop(BaseException):
    """Ends a run whose failure raises nothing. No `except Exception` catches it."""


def start(plan_path: str) -> Session:
    with open(plan_path, encoding="utf-8") as file:
        return Session(json.load(file)).begin()


def format_error(error: BaseException) -> str:
    """The traceback as Python would have printed it without the probe's frames."""
    text = "".join(traceback.format_exception(type(error), error, error.__traceback__))
    ours = rf'^  File "{re.escape(PROBE_FOLDER)}[^\n]*\n(?:    [^\n]*\n)*'
    detours = r"^  File [^\n]*(?:in handle_torch_function\n|\n    return handle_torch_function\(.*\n)(?:    [^\n]*\n)*"
    return re.sub(f"{ours}|{detours}", "", text, flags=re.M)


def _phase_by_frames(failure: dict[str, Any], frames: list[tuple[FrameType, int]]) -> str:
    """The phase of a run that could not be traced."""
    modules = " ".join(str(frame.f_globals.get("__name__")) for frame, _ in frames)
    phases = (("torch.autograd", "backward"), ("torch.optim", "optimizer"), ("torch.utils.data", "data"))
    in_torch = failure["error"] == "RuntimeError" or "torch" in modules
    return next(
        (phase for module, phase in phases if module in modules), "forward" if in_torch else failure["phase"]
    )


class Session:
    def __init__(self, plan: dict[str, Any], child: bool = False) -> None:
        self.plan = plan
        self.child = child
        script = plan.get("target") if plan.get("kind") != "module" else None
        self.places = Places(plan["cwd"], script, plan.get("own", []))
        self.tracer: Any = None
        self.untraced = ""
        self.captures = 0
        self.ended = False
        self.beats = 0
        """Progress that is no tensor op, such as the end of a cell."""
        self._written: set[str] = set()
        self._logged: tuple[BaseException, int] | None = None
        self._busy = False

    def begin(self) -> Session:
        if not self.plan.get("standalone"):
            emergencies.leave_no_core()
            if not self.child:
                randomness.remember(self.plan["folder"], bool(self.plan.get("repeat")))
                self._written = writes.watch()
        when_imported("torch", self._trace)
        children.follow(self.plan, self._forked)
        self.watch_for_crashes()
        self._watch_logged_errors()
        if self.plan.get("timeout"):
            pulse = os.path.join(self.plan["folder"], "pulse")
            emergencies.on_stall(self.plan["timeout"], self._progress, self._stalled, pulse)
        return self

    def resume(self, plan: dict[str, Any]) -> None:
        self.plan.update(plan)
        self.ended, self.captures = False, 0
        self.watch_for_crashes()
        if self.tracer is not None:
            self.tracer.training.watches_nan = plan["nan"]
            self.tracer.switch(True)

    def pause(self) -> None:
        self.finish()
        self.forget_logged_error()
        if self.tracer is not None:
            self.tracer.switch(False)

    def watch_for_crashes(self) -> None:
        emergencies.on_crash(self._crashed)

    def _trace(self, torch: Any) -> None:
        version = tuple(int(part) for part in re.findall(r"\d+", getattr(torch, "__version__", "0"))[:2])
        if version < OLDEST_TRACED:
            self.untraced = f"torch {getattr(torch, '__version__', '?')} is too old to trace"
            return
        try:
            from .tracer import Tracer

            self.tracer = Tracer(self)
        except Exception as error:  # the user's import of torch must not fail on our account
            self.untraced = f"this torch cannot be traced ({type(error).__name__}: {error})"

    def _forked(self) -> None:
        self.child, self.captures = True, 0

    def _progress(self) -> int:
        return self.beats + (int(self.tracer.recorder.ticks) if self.tracer else 0)

    def _watch_logged_errors(self) -> None:
        """Whoever logs or relays an exception formats it first: a logger, Hydra, a worker, a spawned rank."""
        describe = traceback.TracebackException.__init__

        def noting(it: Any, kind: Any, error: Any, *args: Any, **kwargs: Any) -> None:
            describe(it, kind, error, *args, **kwargs)
            outermost = kwargs.get("_seen") is None
            if outermost and isinstance(error, Exception) and not self._busy and not self.ended:
                if not self.child:
                    self._logged = (error, self.tracer.recorder.step if self.tracer else 0)
                elif self.captures < MOST_CHILD_CAPTURES:
                    self.fail(error)

        traceback.TracebackException.__init__ = noting  # type: ignore[method-assign,assignment]

    def forget_logged_error(self) -> None:
        """The script went on from it, and its frames hold tensors alive."""
        self._logged = None

    def exiting(self, status: object, handling: BaseException | None) -> None:
        """The script ends itself. If it does so over an exception, that is the failure."""
        if status in (0, None):
            return self.finish()
        cause = handling if isinstance(handling, Exception) else self._logged and self._logged[0]
        if cause:
            return self.fail(cause)
        message = f"exit status {status}" if isinstance(status, int) else str(status)
        failure = {"kind": "exception", "phase": "python", "error": "SystemExit", "message": message}
        return self._write(failure, [], None, {})

    def finish(self) -> None:
        self.ended = True

    def fail(self, error: BaseException) -> None:
        if isinstance(error, Stop):
            return
        error = self._underlying(error)
        frames = frames_of(error.__traceback__)
        if frames:  # a caught exception's traceback starts only at the frame that caught it
            frames = frames_above(frames[0][0].f_back) + frames
        failure = {
            "kind": "exception",
            "phase": "python",
            "error": type(error).__name__,
            "message": str(error),
        }
        self._write(failure, frames, error, {})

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
        if self.captures and not self.child:
            return
        failure = {"kind": kind, "phase": phase, "error": "AssertionError", "message": message}
        self._write(failure, frames_above(sys._getframe()), None, facts)
        if not self.plan.get("standalone"):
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

    def _crashed(self, name: str, thread: int) -> None:
        failure = {"kind": "signal", "phase": "python", "error": name, "message": f"killed by {name}"}
        self._write(failure, frames_above(self._frame_at_work(thread)), None, {})

    def _stalled(self) -> NoReturn:
        names = {thread.ident: thread.name for thread in threading.enumerate()}
        stacks = [
            f"Thread {names.get(ident, ident)}:\n"
            + "".join(line for line in traceback.format_stack(frame) if PROBE_FOLDER not in line)
            for ident, frame in sys._current_frames().items()
            if ident != threading.get_ident()
        ]
        message = "no progress for {:g} s".format(self.plan["timeout"])
        failure = {"kind": "hang", "phase": "python", "error": "Timeout", "message": message}
        failure["traceback"] = "\n".join(stacks)
        self._write(failure, frames_above(self._frame_at_work(None)), None, {})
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
        if self._busy or self.ended or (self.captures and not self.child):
            return
        self._busy = True
        try:
            header, blobs = self._describe(failure, frames, error, facts)
            path = self._capture_path()
            capture_file.write(path, header, blobs)
            self.captures += 1
            if self.plan.get("standalone"):
                print(f"shapebisect: wrote {self.places.relative(path)}", file=sys.stderr)
        except OSError as problem:
            print(f"shapebisect: cannot write the capture: {problem.strerror}", file=sys.stderr)
        finally:
            self._busy = False

    def _capture_path(self) -> str:
        folder = self.plan["folder"]
        if self.plan.get("standalone"):
            os.makedirs(folder, exist_ok=True)
            rank = "-rank" + os.environ["RANK"] if os.environ.get("RANK", "").isdigit() else ""
            name = "{}-{}{}-{}".format(self.plan["name"], time.strftime("%Y%m%d-%H%M%S"), rank, os.getpid())
            while os.path.exists(os.path.join(folder, name + ".capture")):
                name += "x"
        else:
            name = f"child-{os.getpid()}-{self.captures}" if self.child else "main"
        return os.path.join(folder, name + ".capture")

    def _describe(
        self,
        failure: dict[str, Any],
        frames: list[tuple[FrameType, int]],
        error: BaseException | None,
        facts: dict[str, Any],
    ) -> tuple[dict[str, Any], list[bytes]]:
        from .environment_torch import torch_facts

        now = time.time()
        failure["stack"] = self.places.user_stack([(frame.f_code, at) for frame, at in reversed(frames)])
        if error is not None:
            failure["traceback"] = format_error(error)
            facts["missing"] = missing_name(error, self.places, *frames[-1]) if frames else None
        header: dict[str, Any] = {"time": now, "failure": failure, "facts": facts, "untraced": self.untraced}
        blobs: list[bytes] = []
        if self.tracer is not None:
            try:
                header["trace"], blobs = self.tracer.conclude(failure, frames, error, facts)
            except Exception as problem:  # the failure itself is still worth reporting
                if os.environ.get("SHAPEBISECT_DEBUG"):
                    traceback.print_exc()
                header["untraced"] = f"the trace could not be saved ({type(problem).__name__}: {problem})"
        if "trace" not in header and "torch" in sys.modules:
            failure["phase"] = _phase_by_frames(failure, frames)
        if "torch" in sys.modules:
            with contextlib.suppress(Exception):
                header["torch"] = torch_facts(sys.modules["torch"])
        if self.plan.get("standalone"):
            from .environment import collect

            with contextlib.suppress(Exception):
                header["environment"] = collect(header.get("torch"))
        main = getattr(sys.modules["__main__"], "__file__", None)
        header["entry"] = self.places.relative(main) if main and PROBE_FOLDER not in main else ""
        header["sources"] = self.places.sources()
        header["roots"] = [self.places.cwd, *self.places.roots]
        header["written"] = sorted(self._written)
        return header, blobs
