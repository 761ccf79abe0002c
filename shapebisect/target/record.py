"""Runs the user's program under the probe, and brings back what it recorded."""

import contextlib
import json
import os
import random
import re
import subprocess
import sys
import time
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import psutil

from shapebisect.model.capture import Capture
from shapebisect.model.errors import UserError
from shapebisect.model.failure import Failure, Place, headline
from shapebisect.model.launch import Launch
from shapebisect.target.capture_file import read_capture
from shapebisect.target.interpreter import probe_command
from shapebisect.target.processes import end_tree, signal_name

POLL_SECONDS, WIND_DOWN_SECONDS, SILENT_WATCHER_SECONDS = 0.01, 10.0, 5.0
MARK = "SHAPEBISECT_RUN"
_CHILD_DIED = re.compile(r"ProcessExited|ProcessRaised|DataLoader worker|BrokenProcessPool|SystemExit")


def _oom_kills() -> int:
    with contextlib.suppress(OSError):
        found = re.search(r"^oom_kill (\d+)", Path("/proc/vmstat").read_text(), re.M)
        return int(found[1]) if found else 0
    return 0


class Recorder:
    """Runs one program, perhaps several times. `folder` is scratch space that the caller removes."""

    def __init__(self, launch: Launch, folder: Path, settings: Mapping[str, Any]) -> None:
        self.launch = launch
        self.folder = folder
        self.runs = 0
        self.started = 0.0
        self._settings = settings
        self._process: subprocess.Popen[bytes] | None = None
        self._failed = False
        self._cell_limit: float | None = None
        self._env = {MARK: folder.name}

    def run(self, **settings: Any) -> Capture | None:
        """None if the program did not fail. With `repeat`, it starts from the last run's random states."""
        self.wind_down()
        self.runs, self.started, self._failed = self.runs + 1, time.time(), True
        if not settings.get("repeat") and "PYTHONHASHSEED" not in os.environ:
            self._env["PYTHONHASHSEED"] = str(
                random.randrange(1, 2**32)
            )  # as random as before, but repeatable
        for stale in (*self.folder.glob("*.capture"), *self.folder.glob("pulse")):
            stale.unlink()
        launch = self.launch
        plan = {"kind": launch.kind, "target": launch.target, "args": launch.args, "cwd": str(launch.cwd)}
        path = self.folder / "plan.json"
        path.write_text(
            json.dumps({**plan, "folder": str(self.folder), **self._settings, **settings}), encoding="utf-8"
        )
        env = {**self._env, **({"CUDA_LAUNCH_BLOCKING": "1"} if settings.get("blocking") else {})}
        kills = _oom_kills()
        code, place = (
            self._run_script(path, env)
            if launch.kind in ("script", "module")
            else self._run_notebook(path, env)
        )
        capture = self._capture(code, place, out_of_memory=_oom_kills() > kills)
        self._failed = capture is not None
        return capture

    def _run_notebook(self, plan: Path, env: Mapping[str, str]) -> tuple[int | None, Place | None]:
        from shapebisect.target.kernel import run_notebook

        end = run_notebook(self.launch, plan, env, None)
        self._cell_limit = end.limit
        return None if end.timed_out else end.exit_code, end.place

    def _run_script(self, plan: Path, env: Mapping[str, str]) -> tuple[int | None, None]:
        """The exit code; None if it is stuck. Returns as soon as there is a capture: torch is slow to exit."""
        sys.stdout.flush()
        command = probe_command(self.launch.python, "script", plan)
        with contextlib.ExitStack() as stack:
            log = stack.enter_context(self.launch.log.open("ab")) if self.launch.log else None
            try:
                process = subprocess.Popen(
                    command, cwd=self.launch.cwd, env={**os.environ, **env}, stdout=log, stderr=log
                )
            except OSError as error:
                raise UserError(f"cannot run {self.launch.python}: {error.strerror}") from None
        self._process = process
        while process.poll() is None:
            if (self.folder / "main.capture").exists():
                return 1, None
            if self._watcher_is_stuck():
                end_tree(process.pid)
                return None, None
            time.sleep(POLL_SECONDS)
        refusal = self.folder / "refused"
        if refusal.exists():
            reason = refusal.read_text(encoding="utf-8")
            no_torch = f"{self.launch.python} has no torch: install it there, or name another with --python"
            raise UserError(no_torch if reason == "torch" else reason)
        if not (self.folder / "random.rng").exists():
            raise UserError(
                f"{self.launch.python} did not start as Python 3.7 or later (exit status {process.returncode})"
            )
        return process.returncode, None

    def _watcher_is_stuck(self) -> bool:
        timeout, pulse = self._settings.get("timeout"), self.folder / "pulse"
        return bool(
            timeout
            and pulse.exists()
            and time.time() - pulse.stat().st_mtime > timeout + SILENT_WATCHER_SECONDS
        )

    def _capture(self, code: int | None, place: Place | None, out_of_memory: bool) -> Capture | None:
        stack = (place,) if place else ()
        main = self.folder / "main.capture"
        if main.exists():
            capture = read_capture(main)
            capture = replace(capture, failure=replace(capture.failure, stack=capture.failure.stack or stack))
        elif code == 0:
            return None
        elif self._cell_limit:
            failure = Failure(
                "hang",
                "python",
                "Timeout",
                f"the cell ran past its limit of {self._cell_limit:g} s",
                stack=stack,
            )
            return Capture(
                failure, untraced="the notebook's own time limit ended it, which need not be a hang"
            )
        else:
            capture = _untraced(code, stack, out_of_memory)
        children = sorted(map(read_capture, self.folder.glob("child-*.capture")), key=lambda it: it.time)
        child = next((it for it in children if _caused(it.failure, capture.failure)), None)
        if child is None:
            return capture
        return replace(child, entry=capture.entry or child.entry, written=capture.written)

    def wind_down(self, patience: float = WIND_DOWN_SECONDS) -> None:
        """Give a failed program time to clean up after itself, then end all that is left of it."""
        process, self._process = self._process, None
        if process is not None:
            try:
                process.wait(patience)
            except subprocess.TimeoutExpired:
                pass
            finally:
                if process.poll() is None:
                    end_tree(process.pid)
                    process.wait()
        if self._failed:
            self._failed = False
            for other in psutil.process_iter():  # its orphans are known by the mark in their environment
                with contextlib.suppress(psutil.Error, OSError):
                    if other.environ().get(MARK) == self.folder.name:
                        other.kill()

    def interrupt(self) -> None:
        if self._process is not None and self._process.poll() is None:
            self._process.terminate()
        self.wind_down(patience=2.0)


def _caused(child: Failure, parent: Failure) -> bool:
    """Whether the parent failed over this failure of a child, and not over one that the child survived."""
    if child.kind != "exception" or parent.error == "SystemExit":
        return bool(_CHILD_DIED.search(parent.error + parent.message))
    return (
        child.error in parent.error + parent.message
        and headline(child.message) in parent.message + parent.traceback
    )


def _untraced(code: int | None, stack: tuple[Place, ...], out_of_memory: bool) -> Capture:
    if code is None:
        failure = Failure("hang", "python", "Timeout", "no progress within the time limit", stack=stack)
        return Capture(failure, untraced="it was stuck where no stack could be read")
    if code > 0:
        failure = Failure("exception", "python", "SystemExit", f"exit status {code}", stack=stack)
        return Capture(failure, untraced="it ended without an exception")
    name = signal_name(-code)
    if name == "SIGKILL" and out_of_memory:
        failure = Failure("signal", "python", name, "killed by the kernel for lack of memory", stack=stack)
        return Capture(failure, untraced="the machine ran out of memory, which is no crash")
    outside = name in ("SIGKILL", "SIGTERM", "SIGHUP", "SIGINT")
    reason = (
        "it was killed from outside, which is no crash"
        if outside
        else "it died before its state could be saved"
    )
    return Capture(Failure("signal", "python", name, f"killed by {name}", stack=stack), untraced=reason)
