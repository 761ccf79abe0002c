"""Asks the user's interpreter what is installed in it. Whatever goes wrong there becomes a fact."""

import contextlib
import json
import re
import subprocess
import tempfile
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import psutil

from shapebisect.model.environment import Environment, Package
from shapebisect.target.exits import describe_ending, killing_signal
from shapebisect.target.interpreter import probe_command

# A first import from a network file system can take this long.
TIMEOUT_SECONDS = 90.0


class _Question:
    """A probe that runs in the background, and answers in a file."""

    def __init__(self, python: Path, module: str, *args: str, timeout: float) -> None:
        self._timeout = timeout
        self._deadline = time.monotonic() + timeout
        self._scratch: tempfile.TemporaryDirectory[str] | None = None
        self._process: subprocess.Popen[bytes] | None = None
        self._start_error = "was cancelled"
        try:
            self._scratch = tempfile.TemporaryDirectory(prefix="shapebisect-", ignore_cleanup_errors=True)
            with Path(self._scratch.name, "log").open("wb") as log:
                command = probe_command(python, module, Path(self._scratch.name, "answer"), *args)
                self._process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
        except OSError as error:
            self._start_error = f"could not be started: {error.strerror}"

    def answer(self) -> tuple[dict[str, Any] | None, str]:
        """What it wrote, if anything, and how it ended: the rest of a sentence that starts "It"."""
        try:
            if self._process is None or self._scratch is None:
                return None, self._start_error
            folder = Path(self._scratch.name)
            try:
                code = self._process.wait(max(1.0, self._deadline - time.monotonic()))
                ending = _ending(code, (folder / "log").read_text("utf-8", "replace"))
            except subprocess.TimeoutExpired:
                ending = f"did not end in {self._timeout:g} s"
            try:
                return json.loads((folder / "answer").read_text("utf-8")), ending
            except (OSError, ValueError):
                return None, ending
        finally:
            self.close()

    def close(self) -> None:
        process, self._process = self._process, None
        if process is not None and process.poll() is None:
            with contextlib.suppress(psutil.Error):
                for child in psutil.Process(process.pid).children(recursive=True):
                    with contextlib.suppress(psutil.Error):
                        child.kill()
            process.kill()
            process.wait()
        if self._scratch is not None:
            self._scratch.cleanup()


def _ending(code: int, log: str) -> str:
    ending = describe_ending(code)
    if killing_signal(code):
        frame = re.search(r'^  File "([^<].*)", line (\d+)', log, re.M)
        return f"{ending} at {frame[1]}:{frame[2]}" if frame else ending
    return ": ".join([ending, *log.strip().splitlines()[-1:]])


class PendingEnvironment:
    def __init__(self, python: Path, import_torch: bool, timeout: float) -> None:
        self._torch = _Question(python, "environment.torch_build", timeout=timeout) if import_torch else None
        self._rest = _Question(python, "environment", timeout=timeout)
        self._data: dict[str, Any] | None = None

    def wait(self, torch_facts: Mapping[str, Any] | None = None) -> Environment:
        """`torch_facts` are those of a process that had torch loaded. May be called again."""
        if self._data is None:
            try:
                self._data = self._gather()
            finally:
                self.cancel()
        torch = {**self._data.get("torch", {}), **(torch_facts or {})}
        return Environment.from_json({**self._data, "torch": torch})

    def cancel(self) -> None:
        self._rest.close()
        if self._torch:
            self._torch.close()

    def _gather(self) -> dict[str, Any]:
        data, ending = self._rest.answer()
        if data is None:
            return {"problems": [f"the interpreter {ending}"]}
        if self._torch:
            answer, ending = self._torch.answer()
            if answer is None:
                data["problems"].insert(0, f"`import torch` {ending}")
            elif "error" in answer:
                data["problems"].insert(0, f"`import torch` raised {answer['error'].strip()}")
            elif answer.get("unfinished"):
                data["problems"].insert(0, f"torch was asked for its devices, and {ending}")
            data["torch"].update((answer or {}).get("facts", {}))
        return data


def start_environment(
    python: Path, *, import_torch: bool = True, timeout: float = TIMEOUT_SECONDS
) -> PendingEnvironment:
    """Without `import_torch`, torch's facts come from its files, and from what `wait` is given."""
    return PendingEnvironment(python, import_torch, timeout)


def package_facts(python: Path, import_name: str) -> Package:
    """The distribution that provides a module; only the module's name, where there is none."""
    facts, _ = _Question(python, "environment", import_name, timeout=TIMEOUT_SECONDS).answer()
    if facts is None:
        return Package(import_name)
    # Metadata is a stranger's text, and this goes into a link and onto a terminal.
    tracker = facts.get("tracker") or ""
    plain = re.fullmatch(r"https?://[\w.:-]+(?:/[\w./~%+=?&#:-]*)?", tracker, re.A)
    return Package(facts["name"], facts.get("version"), tracker if plain else None)
