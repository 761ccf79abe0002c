"""Runs a notebook's cells in IPython, with no kernel around it, so that a warm interpreter can."""

from __future__ import annotations

import importlib
import os
import sys
from typing import Any

from ..protocol import Plan, Rehearsal


def run_cells(asked: Rehearsal, plan: Plan | None, keys: dict[str, str]) -> None:
    """Raises what the failing cell raised. `keys` gets the key of each cell, by the name of its code."""
    os.chdir(os.path.dirname(os.path.abspath(asked["target"])))
    os.environ["MPLBACKEND"] = "agg"
    sys.argv = ["ipykernel_launcher.py", "-f", "kernel.json"]
    shell, raised = _shell(), []
    # A `%%capture` body ends, with its error, before the cell around it ends without one.
    shell.events.register("post_run_cell", lambda it: raised.append(it.error_before_exec or it.error_in_exec))
    session = plan and _recording(plan, shell, asked)
    for key, source, may_raise in asked["cells"]:
        del raised[:]
        shell.run_cell(source, store_history=True)
        for name in getattr(shell.compile, "_filename_map", ()):
            keys.setdefault(name, key)
        error = next(filter(None, raised), None)
        if error is not None and not (may_raise and isinstance(error, Exception)):
            if session and isinstance(error, Exception):
                session.fail(error)
            raise error


def _shell() -> Any:
    base: Any = importlib.import_module("IPython.core.interactiveshell").InteractiveShell

    class Shell(base):  # type: ignore[misc]
        def enable_gui(self, gui: Any = None) -> None:
            """`%matplotlib inline` asks for this."""

        def showtraceback(self, *args: Any, **kwargs: Any) -> None:
            """Colouring one takes a second."""

    config = importlib.import_module("traitlets.config").Config({"HistoryManager": {"enabled": False}})
    return Shell.instance(config=config, ipython_dir=importlib.import_module("tempfile").mkdtemp())


def _recording(plan: Plan, shell: Any, asked: Rehearsal) -> Any:
    from ..notebook.cells import Cells, in_order
    from ..session import Session

    session = Session(plan).begin()
    names = in_order([(key, source) for key, source, _ in asked["cells"]])
    Cells(session.places, shell, names, asked["cwd"]).install()
    return session
