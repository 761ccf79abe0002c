"""Records with no tool waiting: the program runs as usual, and a failure leaves a capture file."""

from __future__ import annotations

import argparse
import contextlib
import os
import re
import sys
import tempfile
import time
from dataclasses import replace
from typing import Any, Iterator

from ..frames import frames_of
from ..protocol import Plan
from . import Session, crashes

DEFAULT_FOLDER = "shapebisect-out"
LIVE = "live"
"""The kind of a plan that records a kernel until its extension is unloaded."""
_session: Session | None = None


def plan_for(out: str | None, name: str, nan: bool) -> Plan:
    stem = re.sub(r"[^\w.-]", "_", name) or "run"
    rank = "-rank" + os.environ["RANK"] if os.environ.get("RANK", "").isdigit() else ""
    run_name = f"{stem}-{time.strftime('%Y%m%d-%H%M%S')}{rank}-{os.getpid()}"
    return Plan(os.getcwd(), os.path.abspath(out or DEFAULT_FOLDER), nan=nan, run_name=run_name)


def _stem(path: str) -> str:
    return os.path.splitext(os.path.basename(path))[0]


def _check_writable(folder: str) -> None:
    """Better known now than after hours. The folder itself is made only for a failure."""
    while not os.path.exists(folder):
        folder = os.path.dirname(folder)
    with tempfile.TemporaryFile(dir=folder):
        pass


def is_recorded_already() -> bool:
    """As when the tool runs a script that has a block of its own. It loads the probe under another name."""
    modules = map(sys.modules.get, ("_shapebisect_probe.session", Session.__module__))
    return any(getattr(module, "running", None) not in (None, _session) for module in modules)


def main(args: list[str]) -> None:
    from .script import run

    parser = argparse.ArgumentParser(
        prog="python -m shapebisect.record", description=__doc__, allow_abbrev=False
    )
    parser.add_argument("--out", metavar="DIR", help="the folder for capture files")
    parser.add_argument("--no-nan", action="store_true", help="a NaN loss or gradient is no failure")
    parser.add_argument("-m", dest="module", action="store_true", help="SCRIPT names a module")
    parser.add_argument("command", metavar="SCRIPT [ARGS...]", nargs=argparse.REMAINDER)
    given = parser.parse_args(args)
    command = given.command[given.command[:1] == ["--"] :]
    if not command or not (given.module or os.path.isfile(command[0])):
        parser.exit(
            2, "shapebisect: {}\n".format(f"there is no file {command[0]}" if command else "name a script")
        )
    plan = plan_for(given.out, command[0] if given.module else _stem(command[0]), not given.no_nan)
    try:
        _check_writable(plan.folder)
    except OSError as error:
        parser.exit(2, f"shapebisect: cannot write to {given.out or DEFAULT_FOLDER}: {error.strerror}\n")
    run(replace(plan, kind="module" if given.module else "script", target=command[0], args=command[1:]))


@contextlib.contextmanager
def session_for(plan: Plan, shell: Any) -> Iterator[Session]:
    """Record under this plan. A live kernel that was being recorded gets its own plan back afterwards."""
    global _session
    import torch  # noqa: F401  # so that the tracer exists before the block begins

    with contextlib.ExitStack() as stack:
        if _session is not None and not _session.ended:
            if _session.plan.kind != LIVE:
                raise RuntimeError("shapebisect.record() blocks cannot be nested")
            stack.callback(_session.resume, _session.plan)
        else:
            # torch is patched once, and the patches do nothing while the mode is off.
            _session = _session or Session(plan).begin()
            stack.callback(crashes.ignore_crashes)
            stack.callback(_session.pause)
            if shell:
                from ..notebook.cells import watch

                stack.callback(watch(_session, shell))
        _session.resume(plan)
        yield _session


@contextlib.contextmanager
def recording(out: str | None, nan: bool) -> Iterator[None]:
    if is_recorded_already():
        yield
        return
    script = getattr(sys.modules["__main__"], "__file__", None)
    shell = getattr(sys.modules.get("IPython"), "get_ipython", lambda: None)()
    plan = replace(plan_for(out, "notebook" if shell else _stem(script or ""), nan), target=script or "")
    _check_writable(plan.folder)
    with session_for(plan, shell) as session:
        try:
            yield
        except SystemExit as leaving:
            session.endings.exiting(leaving.code, leaving.__context__, frames_of(leaving.__traceback__))
            raise
        except Exception as error:
            # The traceback begins in this generator, which the `with` threw the error into.
            error.__traceback__ = error.__traceback__ and error.__traceback__.tb_next
            session.fail(error)
            raise
