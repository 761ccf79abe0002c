"""`%shapebisect`. The pipeline runs in a process of its own, so that the kernel stays as it is."""

import argparse
import os
import subprocess
import sys
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

from IPython.core.error import UsageError
from IPython.core.magic import Magics, line_cell_magic, magics_class
from IPython.display import display
from IPython.utils.process import arg_split

from shapebisect.ci.child import TOOL
from shapebisect.ci.results import read_result
from shapebisect.integrations.picture import result_html
from shapebisect.model.errors import ExitCode
from shapebisect.probe.notebook.live import Live
from shapebisect.probe.session.standalone import is_recorded_already
from shapebisect.report.folder import ResultFolder

_STOP_SECONDS = 30


@magics_class
class ShapebisectMagics(Magics):  # type: ignore[misc]
    def __init__(self, shell: Any) -> None:
        super().__init__(shell)
        self._scratch = tempfile.TemporaryDirectory(prefix="shapebisect-", ignore_cleanup_errors=True)
        # Under `shapebisect reduce` or `ci`, it is for that command to explain an error.
        self._live = None if is_recorded_already() else Live(shell, self._scratch.name)

    def close(self) -> None:
        if self._live is not None:
            self._live.close()
        self._scratch.cleanup()

    @line_cell_magic  # type: ignore[untyped-decorator]
    def shapebisect(self, line: str, cell: str | None = None) -> None:
        """Explain the last error, and write a repro. As `%%shapebisect`, run this cell and explain its error.

        It takes the options of `shapebisect reduce`, such as `--out DIR` and `--budget SECONDS`.
        """
        error = None
        if cell is not None:
            result = self.shell.run_cell(cell)
            error = result.error_before_exec or result.error_in_exec
            if error is None:
                return
        if self._live is not None:
            if isinstance(error, Exception | None):
                self._explain(self._live, line)
            self._live.already_shown = error
        if error is not None:
            raise error

    def _explain(self, live: Live, options: str) -> None:
        capture = live.save()
        if capture is None:
            raise UsageError("there has been no error to explain")
        arguments = arg_split(options, posix=os.name == "posix")
        named = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
        named.add_argument("--out", type=Path)
        given, rest = named.parse_known_args(arguments)
        out = given.out or _new_folder()
        command = [*TOOL, "reduce", capture, "--python", sys.executable, "--out", str(out), *rest]
        screen, said = _run(command)
        result = read_result("notebook", ExitCode.REDUCED, out, Path(os.devnull))
        if result.verdict != "failed" or not screen.strip():
            raise UsageError(said.strip().rpartition("shapebisect: ")[2])
        html = result_html(replace(result, folder=str(out)))
        display({"text/plain": screen.strip("\n"), "text/html": html}, raw=True)


def _new_folder() -> Path:
    folder = ResultFolder(None, "notebook")
    folder.release()
    return folder.path


def _run(command: list[str]) -> tuple[str, str]:
    """Its two streams. Interrupted, it still gives the best result that it has."""
    env = {**os.environ, "PYTHONIOENCODING": "utf-8", "COLUMNS": "100", "NO_COLOR": "1"}
    env.pop("FORCE_COLOR", None)  # which ipykernel sets
    streams: dict[str, Any] = {
        "stdin": subprocess.DEVNULL,
        "stdout": subprocess.PIPE,
        "stderr": subprocess.PIPE,
    }
    with subprocess.Popen(command, env=env, encoding="utf-8", errors="replace", **streams) as process:
        try:
            return process.communicate()
        except KeyboardInterrupt:
            process.terminate()
            return process.communicate(timeout=_STOP_SECONDS)
