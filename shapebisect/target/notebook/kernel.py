"""Runs a notebook or a pasted session in a real kernel of the user's interpreter, with the recorder in it."""

import asyncio
import contextlib
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from shapebisect.model.failure import Place
from shapebisect.model.launch import Launch
from shapebisect.target.interpreter import probe_command
from shapebisect.target.notebook.cell import Cell
from shapebisect.target.notebook.reading import read_cells
from shapebisect.target.processes import Guarded

if TYPE_CHECKING:
    from shapebisect.target.notebook.client import Client

_OPTIONS = (
    "--HistoryManager.hist_file=:memory:",
    # The default traceback parses and colours every file on the stack, which takes a second for torch's.
    "--InteractiveShell.xmode=Plain",
    # Native output goes straight to the descriptors, so that an abort's last words are not lost in a pipe.
    "--IPKernelApp.capture_fd_output=False",
)
_LONGEST_SOCKET_PATH = 100
_SILENT_WATCHER_SECONDS = 5


@dataclass(frozen=True)
class KernelEnd:
    exit_code: int
    """0 passed, 1 a cell raised or timed out, else the exit status of a kernel that died."""
    timed_out: bool = False
    """A cell ran past its time limit, or is stuck so that even the recorder cannot say so."""
    place: Place | None = None
    """The cell that was running; the line is its first if the kernel could not say which."""
    limit: float | None = None
    """The cell's time limit in seconds, if that is what ended the run."""


def run_notebook(launch: Launch, plan_path: Path, env: Mapping[str, str], timeout: float | None) -> KernelEnd:
    """Run the cells in order. `timeout` limits each cell for which the notebook sets no limit itself."""
    cells = read_cells(launch)
    path = launch.cwd / launch.target
    name = _relative(path, launch.cwd)
    with tempfile.TemporaryDirectory(prefix="shapebisect-") as scratch, _streams(launch) as (stdout, stderr):
        folder = Path(scratch)
        listed = {"root": str(launch.cwd), "cells": [(_key(name, cell), _sent(cell)) for cell in cells]}
        (folder / "cells.json").write_text(json.dumps(listed), encoding="utf-8")
        connection = folder / "kernel.json"
        files = (plan_path.absolute(), folder / "cells.json", connection)
        kernel = Guarded(
            probe_command(launch.python, "notebook.kernel", *files, *_OPTIONS, *_transport(folder)),
            folder=folder,
            cwd=path.parent,
            env={**env, **_parent()},
            stdin=subprocess.DEVNULL,
            stdout=stdout,
            stderr=stderr,
        )
        try:
            # Imported while the kernel starts: each takes about half a second.
            from shapebisect.target.notebook.client import Client

            client = Client(kernel.process, connection, stdout, stderr)
            return asyncio.run(_run(client, name, cells, timeout, _stuck_check(plan_path)))
        finally:
            kernel.end()


async def _run(
    client: "Client", name: str, cells: list[Cell], timeout: float | None, stuck: Callable[[], bool]
) -> KernelEnd:
    async with client.connected():
        for cell in cells:
            try:
                ending = await client.run(_sent(cell), cell.timeout or timeout, stuck)
                verdict, line = ending, 0
                if ending == "raised":
                    verdict, line = await client.ask(f"judge({_key(name, cell)!r}, {cell.may_raise})")
                elif ending == "timed out":
                    line = await client.interrupt(_key(name, cell))
            except ProcessLookupError:
                return KernelEnd(client.process.wait() or 1, place=_place(name, cell, 0))
            if verdict in ("failed", "timed out", "stuck"):
                limit = (cell.timeout or timeout) if verdict == "timed out" else None
                return KernelEnd(1, verdict != "failed", _place(name, cell, line), limit)
            if verdict == "exited":
                if cell is not cells[-1]:
                    client.say(f"{_place(name, cell, 0)} exits, so the code after it does not run.")
                break
        with contextlib.suppress(ProcessLookupError):
            await client.ask("finish()")
            await client.shut_down()
    return KernelEnd(0)


def _stuck_check(plan_path: Path) -> Callable[[], bool]:
    """The recorder touches a file while it watches for a hang. Code that keeps the GIL stops that too."""
    plan = json.loads(plan_path.read_bytes())
    timeout, pulse = plan.get("timeout"), Path(plan["folder"], "pulse")

    def stuck() -> bool:
        with contextlib.suppress(OSError):
            return bool(timeout) and time.time() - pulse.stat().st_mtime > timeout + _SILENT_WATCHER_SECONDS
        return False

    return stuck


def _sent(cell: Cell) -> str:
    return "\n" * (cell.line - 1) + cell.source


def _key(name: str, cell: Cell) -> str:
    return f"{name}#{cell.number}" if cell.number else name


def _place(name: str, cell: Cell, line: int) -> Place:
    written = {number: text for number, text in enumerate(_sent(cell).split("\n"), 1) if text.strip()}
    line = line if line in written else min(written)
    return Place(name, line, cell.number, written[line].strip())


def _relative(path: Path, root: Path) -> str:
    try:
        return Path(os.path.relpath(path, root)).as_posix()
    except ValueError:  # On another drive.
        return path.as_posix()


def _transport(folder: Path) -> tuple[str, ...]:
    """Sockets in a private folder where that is possible, since any local user can reach a port."""
    sockets = folder / "kernel"
    if os.name != "posix" or len(os.fsencode(sockets)) > _LONGEST_SOCKET_PATH:
        return ("--transport=tcp", "--ip=127.0.0.1")
    return ("--transport=ipc", f"--ip={sockets}")


def _parent() -> dict[str, str]:
    """A kernel that has a parent prints no advice on connecting to it. Windows wants a handle here."""
    return {"JPY_PARENT_PID": str(os.getpid()) if os.name == "posix" else "0"}


@contextlib.contextmanager
def _streams(launch: Launch) -> Iterator[tuple[int, int]]:
    if launch.log is None:
        sys.stdout.flush()
        sys.stderr.flush()
        yield 1, 2
        return
    with launch.log.open("ab") as log:
        yield log.fileno(), log.fileno()
