"""Runs the user's program under the probe, and brings back what it recorded."""

import contextlib
import os
import random
import re
import signal
import subprocess
import sys
import time
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec
import psutil

from shapebisect.model.capture import Capture
from shapebisect.model.errors import UserError
from shapebisect.model.failure import Failure, Place
from shapebisect.model.launch import Launch
from shapebisect.probe.protocol import COMPARISONS_FILE, SURVEY_FILE, Comparisons, Plan, Rerun
from shapebisect.target.capture_file import read_capture, with_cause
from shapebisect.target.exits import killing_signal
from shapebisect.target.interpreter import probe_command
from shapebisect.target.leftovers import MARK, end_marked, marked, wait_for
from shapebisect.target.processes import descendants, end_tree
from shapebisect.target.side_effects import WriteWatch

POLL_SECONDS, WIND_DOWN_SECONDS, SILENT_WATCHER_SECONDS = 0.01, 10.0, 5.0
REFUSAL_BYTES = 4096


def _oom_kills() -> int:
    with contextlib.suppress(OSError):
        found = re.search(r"^oom_kill (\d+)", Path("/proc/vmstat").read_text(), re.M)
        return int(found[1]) if found else 0
    return 0


def _stdin_offset() -> int | None:
    try:
        return os.lseek(0, 0, os.SEEK_CUR)
    except OSError:
        return None


def _came_from_terminal(number: int) -> bool:
    """Ctrl-C goes to the whole foreground group. A second SIGINT would cut the program's own saving short."""
    if number != signal.SIGINT or os.name != "posix":
        return number == signal.SIGINT
    with contextlib.suppress(OSError), open("/dev/tty", "rb", buffering=0) as terminal:
        return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    return False


def read_comparisons(folder: Path) -> Comparisons:
    """None were made in a run that left no count, as one that could not be traced does."""
    try:
        return msgspec.json.decode((folder / COMPARISONS_FILE).read_bytes(), type=Comparisons)
    except (OSError, msgspec.DecodeError):
        return Comparisons(compared=0, skipped=0)


class Recorder:
    """Runs one program, perhaps several times. `folder` is scratch space that the caller removes."""

    def __init__(self, launch: Launch, folder: Path, settings: Mapping[str, Any]) -> None:
        self.launch = launch
        self.folder = folder
        self.probe_folders = [folder]
        """Those in which the program's processes leave what they recorded."""
        self.runs = 0
        self.last_tick = 0
        """The number of the op in which the last run crashed, if it did."""
        self._settings = settings
        self._process: subprocess.Popen[bytes] | None = None
        self._failed = False
        self._writes: list[WriteWatch] = []
        self._cell_limit: float | None = None
        self._env = {MARK: folder.name}
        self._stdin_offset = _stdin_offset()

    def run(self, rerun: Rerun | None = None) -> Capture | None:
        """None if the program did not fail."""
        self.wind_down()
        self.runs, self._failed = self.runs + 1, True
        self._writes = [WriteWatch(self.launch, folder) for folder in self.probe_folders]
        if rerun is None and "PYTHONHASHSEED" not in os.environ:
            # As random as before, but repeatable.
            self._env["PYTHONHASHSEED"] = str(random.randrange(1, 2**32))
        for folder in self.probe_folders:
            for stale in (*folder.glob("*.capture"), *folder.glob("pulse"), *folder.glob("crash")):
                stale.unlink()
            # Room for the probe's last word, should the disk fill up.
            (folder / "refusal").write_bytes(bytes(REFUSAL_BYTES))
            (folder / SURVEY_FILE).unlink(missing_ok=True)
        if self.runs > 1 and self._stdin_offset is not None:
            os.lseek(0, self._stdin_offset, os.SEEK_SET)
        launch = self.launch
        plan = Plan(
            str(launch.cwd), str(self.folder), launch.kind, launch.target, list(launch.args), rerun=rerun
        )
        path = self.folder / "plan.json"
        path.write_text(replace(plan, **self._settings).to_json(), encoding="utf-8")
        env = {**self._env, **({"CUDA_LAUNCH_BLOCKING": "1"} if rerun and rerun.blocking else {})}
        kills = _oom_kills()
        code, place = (
            self._run_script(path, env)
            if launch.kind in ("script", "module")
            else self._run_notebook(path, env)
        )
        for folder in self.probe_folders:
            if refusal := (folder / "refusal").read_bytes().rstrip(b"\0"):
                raise UserError(refusal.decode(errors="replace"))
        self.last_tick = 0
        with contextlib.suppress(OSError, KeyError, ValueError):
            name, tick, *outside_an_op = (self.folder / "crash").read_text().split()
            code = -signal.Signals[name]  # not the alarm that may have ended it
            self.last_tick = 0 if outside_an_op else int(tick)
        capture = self._capture(code, place, out_of_memory=_oom_kills() > kills)
        self._failed = capture is not None
        return capture

    def survey(self) -> Capture | None:
        """That of the last run, if it ran any ops that could be judged."""
        path = self.probe_folders[0] / SURVEY_FILE
        return read_capture(path) if path.exists() else None

    def comparisons(self) -> Comparisons:
        return read_comparisons(self.probe_folders[0])

    def _run_notebook(self, plan: Path, env: Mapping[str, str]) -> tuple[int | None, Place | None]:
        from shapebisect.target.notebook.kernel import run_notebook

        end = run_notebook(self.launch, plan, env, None)
        self._cell_limit = end.limit
        return None if end.timed_out else end.exit_code, end.place

    def _run_script(self, plan: Path, env: Mapping[str, str]) -> tuple[int | None, None]:
        """The exit code; None if it is stuck."""
        sys.stdout.flush()
        (self.folder / "unstarted").touch()
        command = self._command(plan)
        with contextlib.ExitStack() as stack:
            log = stack.enter_context(self.launch.log.open("ab")) if self.launch.log else None
            try:
                process = subprocess.Popen(
                    command, cwd=self.launch.cwd, env={**os.environ, **env}, stdout=log, stderr=log
                )
            except OSError as error:
                raise UserError(f"cannot run {self.launch.python}: {error.strerror}") from None
        self._process = process
        try:
            code = self._wait(process)
        except KeyboardInterrupt as interrupt:
            self._pass_on(interrupt.args[0] if interrupt.args else signal.SIGINT)
            raise
        if not self.folder.is_dir():
            raise UserError(f"{self.folder} was removed while the script ran; set TMPDIR to a safer place")
        if (self.folder / "unstarted").exists():
            shared = f"a wrapper must let it see {self.folder.parent} and shapebisect's own files"
            raise UserError(f"{self.launch.python} did not start the script (exit status {code}); {shared}")
        return code, None

    def _command(self, plan: Path) -> list[str]:
        return probe_command(self.launch.python, "session.script", plan)

    def _wait(self, process: "subprocess.Popen[bytes]") -> int | None:
        """Returns as soon as there is a capture: torch is slow to exit."""
        while process.poll() is None:
            if (self.folder / "main.capture").exists():
                return 1
            if self._watcher_is_stuck():
                end_tree(process.pid)
                return None
            time.sleep(POLL_SECONDS)
        return process.returncode

    def _pass_on(self, number: int) -> None:
        """Let the program answer the signal as it would have without the tool, as by saving a checkpoint."""
        processes = marked(self.folder.name)
        if not _came_from_terminal(number):
            for process in processes:
                with contextlib.suppress(psutil.Error, ValueError):
                    process.send_signal(number)
        wait_for(processes, WIND_DOWN_SECONDS)

    def _watcher_is_stuck(self) -> bool:
        timeout = self._settings.get("timeout")
        if not timeout:
            return False
        beats = [pulse.stat().st_mtime for folder in self.probe_folders for pulse in folder.glob("pulse")]
        return bool(beats) and time.time() - max(beats) > timeout + SILENT_WATCHER_SECONDS

    def _capture(self, code: int | None, place: Place | None, out_of_memory: bool) -> Capture | None:
        stack = (place,) if place else ()
        main = self.folder / "main.capture"
        if main.exists():
            capture = read_capture(main)
            capture = replace(capture, failure=replace(capture.failure, stack=capture.failure.stack or stack))
        elif code == 0:
            return None
        elif self._cell_limit:
            message = f"the cell ran past its limit of {self._cell_limit:g} s"
            reason = "the notebook's own time limit ended it, which need not be a hang"
            return Capture(Failure("hang", "python", "Timeout", message, stack=stack), untraced=reason)
        else:
            capture = _untraced(code, stack, out_of_memory)
        return with_cause(capture, self.folder.glob("child-*.capture"))

    def written(self, capture: Capture, ours: Path) -> tuple[str, ...]:
        """What the last run wrote outside the folder `ours`, once it has ended."""
        self.wind_down()
        names = (name for watch in self._writes for name in watch.written(capture.sources.values(), ours))
        return tuple(dict.fromkeys(names))

    def wind_down(self, patience: float = WIND_DOWN_SECONDS) -> None:
        """Give a failed program time to clean up after itself, then end all that is left of it."""
        process, left = self._process, []
        if process is not None:
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(patience)
            left = descendants(process.pid) if process.poll() is None else []
        if self._failed or left:
            end_marked(self.folder.name, left)
        if process is not None:
            process.poll()
        self._process, self._failed = None, False

    def interrupt(self) -> None:
        self.wind_down(patience=2.0)


def _untraced(code: int | None, stack: tuple[Place, ...], out_of_memory: bool) -> Capture:
    if code is None:
        failure = Failure("hang", "python", "Timeout", "no progress within the time limit", stack=stack)
        return Capture(failure, untraced="it was stuck where no stack could be read")
    # The script's own exits leave a capture, so here a status like a shell's comes from a wrapper.
    name = killing_signal(code)
    if name is None:
        failure = Failure("exception", "python", "SystemExit", f"exit status {code}", stack=stack)
        return Capture(failure, untraced="it ended without an exception")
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
