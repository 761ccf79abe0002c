"""The tool's side of the warm interpreter that runs candidates."""

import contextlib
import itertools
import json
import os
import queue
import re
import subprocess
import sys
import threading
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from shapebisect.model.errors import UserError
from shapebisect.model.outcome import Outcome, Program, Seen
from shapebisect.target.interpreter import probe_command
from shapebisect.target.processes import Guarded, memory_allowance
from shapebisect.target.run import scratch, tracebacks

_POLL = 0.2
_GRACE = 3.0
_LONGEST_IMPORT = 600.0
_LONGEST_TIMEOUT = 1e6  # faulthandler takes no infinity.
_IMPORT = re.compile(r"^(?:import|from) +(\w[\w.]*)", re.M)
# Slow imports that torch makes only once they are needed.
_LAZY_IMPORTS = {
    "torch._dynamo": re.compile(r"optim\.|compile|checkpoint|export|flex_attention"),
    "backend:aot_eager": re.compile(r"torch\.compile\("),
    "backend:inductor": re.compile(r'torch\.compile\((?!.*backend="(aot_)?eager")'),
    "torch.fx.experimental.symbolic_shapes": re.compile(r"\.backward\((?!\)|retain_graph|create_graph)"),
}


class _Server:
    """One life of the probe's server."""

    def __init__(self, python: Path, fork: bool, root: Path, cache: Path) -> None:
        self._log = root / "server.log"
        # Asking NVML, not the driver, whether there is a GPU leaves CUDA usable in a fork.
        env = {**scratch.compile_variables(cache), "PYTORCH_NVML_BASED_CUDA_CHECK": "1"}
        # OpenMP threads that spin as they wait take the cores of the candidates beside them.
        env["OMP_WAIT_POLICY"] = os.environ.get("OMP_WAIT_POLICY", "PASSIVE")
        with self._log.open("wb") as log:
            self.guarded = Guarded(
                probe_command(python, "runner.server", "fork" if fork else "reuse"),
                folder=root,
                cwd=root,
                env=env,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
            )
        self.confined = False
        self._replies: queue.SimpleQueue[dict[str, Any] | None] = queue.SimpleQueue()
        threading.Thread(target=self._listen, daemon=True).start()

    def _listen(self) -> None:
        assert self.guarded.process.stdout is not None
        with self.guarded.process.stdout as lines:
            for line in lines:
                if line.startswith(b'{"shapebisect"') and line.endswith(b"\n"):
                    self._replies.put(json.loads(line)["shapebisect"])
        self._replies.put(None)

    def send(self, preload: Sequence[str], jobs: Sequence[dict[str, Any]] = ()) -> None:
        assert self.guarded.process.stdin is not None
        with contextlib.suppress(OSError):  # `receive` finds that it is dead.
            self.guarded.process.stdin.write(json.dumps({"preload": preload, "jobs": jobs}).encode() + b"\n")
            self.guarded.process.stdin.flush()

    def receive(self, timeout: float, memory: int | None = None) -> dict[str, Any] | None:
        """The next reply, or None if the server died or kept silent."""
        deadline = time.monotonic() + timeout
        gone = False
        while time.monotonic() < deadline:
            try:
                return self._replies.get(timeout=_POLL)
            except queue.Empty:
                if gone:  # An orphan of its holds the pipe open.
                    break
                gone = self.guarded.process.poll() is not None
                if memory is not None:
                    self.guarded.hold_to(memory)
        return None

    def last_words(self) -> str:
        return (_read(self._log).strip().splitlines() or ["it ended without a word"])[-1]

    def end(self) -> int:
        code = self.guarded.end()
        assert self.guarded.process.stdin is not None
        with contextlib.suppress(OSError):
            self.guarded.process.stdin.close()
        return code


class WarmRunner:
    def __init__(self, python: Path, fork: bool) -> None:
        self.python = python
        self.fork = fork
        self.can_confine = scratch.can_confine()
        self.memory_limit: int | None = None
        """Bytes for the server and its candidates together; by default, most of what is free."""
        self._root = scratch.new_root()
        self.compile_cache = self._root / "compile"
        self.compile_cache.mkdir()
        self._took = 0.0
        self._numbers = itertools.count()
        self._modules: dict[str, None] = {}
        self._lock = threading.RLock()
        self._server: _Server | None = None
        # Where most programs pass, as in CI, importing torch ahead of need only costs time.
        if not os.environ.get("SHAPEBISECT_WARM_LATE"):
            self._running()

    def __enter__(self) -> "WarmRunner":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        self._stop()
        scratch.remove(self._root)

    def warm(self, modules: Sequence[str]) -> None:
        """Have installed modules imported before the next candidate, without waiting for it."""
        with self._lock:
            new = [name for name in modules if name not in self._modules]
            if new:
                self._running().send(new)
                self._modules.update(dict.fromkeys(new))

    def run(self, programs: Sequence[Program], timeout: float) -> list[Outcome]:
        timeout = min(max(timeout, 0.001), _LONGEST_TIMEOUT)
        batches = [programs] if self.fork and programs else [[program] for program in programs]
        with self._lock:
            return [outcome for batch in batches for outcome in self._run_batch(batch, timeout)]

    def _running(self) -> _Server:
        if self._server is None:
            self._server = _Server(self.python, self.fork, self._root, self.compile_cache)
        return self._server

    def _stop(self) -> int:
        server, self._server = self._server, None
        self._modules.clear()
        return server.end() if server else 0

    def _run_batch(self, programs: Sequence[Program], timeout: float) -> list[Outcome]:
        for last_try in (False, True):
            home = self._root / str(next(self._numbers))
            try:
                folders = [home / str(index) for index in range(len(programs))]
                codes = self._execute(programs, folders, timeout, last_try)
                if codes is not None:
                    return [self._outcome(*pair, timeout) for pair in zip(folders, codes, strict=True)]
            except BaseException:
                self._stop()  # Its answer would be taken for that of the next request.
                raise
            finally:
                scratch.remove(home)
        raise AssertionError("the last try gives codes or raises")

    def _execute(
        self, programs: Sequence[Program], folders: list[Path], timeout: float, last_try: bool
    ) -> list[int | None] | None:
        """Each program's exit code, or None if the server was lost and another is to be tried."""
        server = self._running()
        jobs = [
            self._job(program, folder, timeout) for program, folder in zip(programs, folders, strict=True)
        ]
        # An import may be what killed the server.
        server.send([] if last_try else [name for program in programs for name in _imports(program)], jobs)
        greeting = server.receive(_LONGEST_IMPORT)
        if greeting is None:
            self._stop()
            if last_try:
                raise UserError(f"{self.python} cannot run candidates: {server.last_words()}")
            return None
        if "broken" in greeting:
            raise UserError(f"{self.python} cannot import torch: {greeting['broken'].splitlines()[0]}")

        start = time.monotonic()
        reply = server.receive(timeout + _GRACE, self.memory_limit or memory_allowance())
        self._took = time.monotonic() - start
        if reply is not None:
            if reply["spoiled"]:
                self._stop()
                self._running()
            return list(reply["codes"])
        silent = time.monotonic() - start >= timeout + _GRACE
        with contextlib.suppress(subprocess.TimeoutExpired):
            server.guarded.process.wait(_POLL)  # A wrapper script ends a moment after its child.
        code = self._stop()
        # A worker dies with its candidate; a fork server only when something else kills it.
        if self.fork and not last_try:
            return None
        return [None if silent else code] * len(programs)

    def _job(self, program: Program, folder: Path, timeout: float) -> dict[str, Any]:
        scratch.lay_out(program, folder)
        server = self._running()
        # Confinement is for life, so a reused worker is confined once, to the folders of all its candidates.
        own = (folder, self.compile_cache) if self.fork else (self._root,)
        writable = [] if server.confined else scratch.writable(program, *own)
        server.confined = server.confined or (bool(writable) and not self.fork)
        return {
            "folder": str(folder),
            "result": f"{folder}.result",
            "stacks": f"{folder}.stacks",
            "timeout": timeout,
            "confined": program.confined or server.confined,
            "writable": writable,
            "network": scratch.needs_network(program),
        }

    def _outcome(self, folder: Path, code: int | None, timeout: float) -> Outcome:
        try:
            result = json.loads(_read(folder.with_suffix(".result")))
        except ValueError:
            stacks = tracebacks.relative(_read(folder.with_suffix(".stacks")), folder)
            if code is None or stacks.startswith("Timeout ("):
                outcome = tracebacks.timed_out(stacks, timeout)
            else:
                outcome = tracebacks.ended(code, stacks, self._took)
            return replace(outcome, notes=scratch.read_notes(folder))
        if self.fork:
            self.warm(result["imported"])
        traceback = tracebacks.relative(result.get("traceback", ""), folder)
        return Outcome(
            result["status"],
            result.get("error", ""),
            tracebacks.relative(result.get("message", ""), folder),
            tracebacks.lines_of_traceback(traceback),
            traceback,
            {name: Seen(tuple(s[0]), tuple(s[1]), s[2], s[3]) for name, s in result["tensors"].items()},
            result["seconds"],
            scratch.read_notes(folder),
        )


def open_runner(python: Path, *, fork: bool | None = None) -> WarmRunner:
    """Start a runner. It warms up in the background, and its first `run` waits for that."""
    if fork is None:
        fork = os.environ.get("SHAPEBISECT_NO_FORK", "") in ("", "0")
    return WarmRunner(python, fork and sys.platform == "linux")


def _imports(program: Program) -> list[str]:
    lazy = [module for module, sign in _LAZY_IMPORTS.items() if sign.search(program.source)]
    return [*lazy, *_IMPORT.findall(program.source)]


def _read(path: Path) -> str:
    try:
        return path.read_text("utf-8", "replace")
    except OSError:
        return ""
