"""Starts an IPython kernel with the recorder in it, and answers the tool's questions between cells."""

from __future__ import annotations

import importlib
import importlib.util
import io
import json
import sys
import traceback
from typing import Any

from ..incident import Stop
from ..session import Session, start
from .cell_traceback import format_in_cells
from .cells import Cells, in_order


class Run:
    def __init__(self, session: Session, shell: Any, cells: Cells) -> None:
        self._session = session
        self._cells = cells
        self._raised: BaseException | None = None
        shell.events.register("post_run_cell", self._note)
        self._send_traceback, shell._showtraceback = shell._showtraceback, self._show_traceback

    def _show_traceback(self, kind: Any, error: Any, lines: list[str]) -> None:
        """IPython names a cell by its execution count, which is not the number that the report gives."""
        if _is_stop(error):
            lines = []
        elif isinstance(error, BaseException) and not isinstance(error, (SyntaxError, SystemExit)):
            lines = format_in_cells(error, self._cells)
        self._send_traceback(kind, error, lines)

    def _note(self, result: Any) -> None:
        self._session.beats += 1
        # A `%%capture` body ends, with its error, before the cell around it ends without one.
        for error in (result.error_before_exec, result.error_in_exec) if result else ():
            if error is not None:
                self._raised = error

    def judge(self, key: str, may_raise: bool) -> tuple[str, int]:
        """What the error of the cell that just ran means for the notebook, and its line in that cell."""
        error, self._raised = self._raised, None
        if error is None:
            return "go on", 0
        if may_raise and not _is_stop(error):
            return "go on", 0
        if isinstance(error, SystemExit) and error.code in (0, None):
            return "exited", 0
        line = self._line(error, key)
        callers = [frame.f_code.co_name for frame, _ in traceback.walk_tb(error.__traceback__)]
        if isinstance(error, SyntaxError) and (not line or "ast_parse" in callers):
            # It is in the cell itself, and its message would name a temporary file.
            line, error.filename = error.lineno or line, None
        self._session.fail(error)
        return "failed", line

    def interrupted_at(self, key: str) -> int:
        return self._line(self._raised, key) if isinstance(self._raised, KeyboardInterrupt) else 0

    def _line(self, error: BaseException, key: str) -> int:
        places = [self._cells.place(*frame) for frame in traceback.walk_tb(error.__traceback__)]
        lines = [place[1] for place in places if place and place[0] == key]
        return lines[-1] if lines else 0

    def finish(self) -> None:
        self._session.ran_to_its_end()
        self._session.finish()


run: Run


def main(args: list[str]) -> None:
    global run
    plan_path, cells_path, connection_file, *options = args
    with open(cells_path, encoding="utf-8") as file:
        listed = json.load(file)
    # Notebooks parse these arguments, and libraries tell a kernel by them.
    launcher = importlib.util.find_spec("ipykernel_launcher")
    sys.argv = [(launcher and launcher.origin) or "ipykernel_launcher.py", "-f", connection_file]
    app = importlib.import_module("ipykernel.kernelapp").IPKernelApp.instance()
    app.initialize([*sys.argv[1:], *options])
    _echo(sys.stdout, 1)
    _echo(sys.stderr, 2)
    session = start(plan_path)
    cells = Cells(session.places, app.shell, in_order(listed["cells"]), listed["root"])
    cells.install()
    run = Run(session, app.shell, cells)
    app.start()


def _is_stop(error: object) -> bool:
    """The recorder ends a run by raising. No tag excuses that, and it has no traceback to show."""
    return isinstance(error, Stop)


def _echo(stream: Any, descriptor: int) -> None:
    """Write output as it is printed. The kernel sends it in batches, and a crash loses the last one."""
    raw = io.FileIO(descriptor, "w", closefd=False)
    stream.echo = io.TextIOWrapper(raw, "utf-8", "backslashreplace", write_through=True)
    stream.fileno = raw.fileno
