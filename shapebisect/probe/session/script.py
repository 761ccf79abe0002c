"""Runs a script or a module as `python` would, under a recording session."""

from __future__ import annotations

import builtins
import contextlib
import functools
import importlib.util
import os
import runpy
import sys
import threading
from dataclasses import replace
from importlib.machinery import SourceFileLoader
from types import CodeType, ModuleType
from typing import Any, NoReturn

from .. import capture_file
from ..frames import frames_above, frames_of, hide_in_traceback
from ..incident import Stop
from ..protocol import Plan
from ..stand_in import StandIn
from . import Session

_replaced_main = sys.modules["__main__"]  # held, or its globals could be cleared while it runs


def main(args: list[str]) -> None:
    with open(args[0], encoding="utf-8") as file:
        plan = Plan.from_json(file.read())
    with contextlib.suppress(OSError):
        os.remove(os.path.join(plan.folder, "unstarted"))
    if plan.ranks:
        plan = replace(plan, folder=os.path.join(plan.folder, f"rank-{os.environ['RANK']}"))
    run(plan)


def _refuse(plan: Plan, reason: str) -> NoReturn:
    if plan.standalone:
        print(f"shapebisect: {reason}", file=sys.stderr)
    else:
        capture_file.refuse(plan.folder, reason)
    sys.exit(2)


def _enter_path(folder: str) -> None:
    """Put the folder first, and let its modules hide those that only the probe has imported."""
    if getattr(sys.flags, "safe_path", sys.flags.isolated):
        return
    sys.path.insert(0, folder)
    names = list(sys.modules)
    for name in names[names.index(__name__.partition(".")[0]) + 1 :]:
        top = name.partition(".")[0]
        hiding = (os.path.join(folder, top + ".py"), os.path.join(folder, top, "__init__.py"))
        if top not in (*sys.builtin_module_names, "__main__", "shapebisect") and any(
            map(os.path.isfile, hiding)
        ):
            del sys.modules[name]


def _compile(plan: Plan) -> CodeType:
    target = plan.target
    try:
        with open(target, "rb") as file:
            return compile(file.read(), os.path.abspath(target), "exec", dont_inherit=True)
    except OSError as error:
        _refuse(plan, f"cannot read {target}: {error.strerror}")
    except (SyntaxError, ValueError) as error:
        line = getattr(error, "lineno", None)
        where = f"{target}:{line}" if line else target
        _refuse(plan, "{}: {}: {}".format(where, type(error).__name__, getattr(error, "msg", error)))


def run(plan: Plan) -> None:
    target = plan.target
    code = _compile(plan) if plan.kind == "script" else None
    session = Session(plan).begin()
    _watch_other_endings(session)
    sys.argv = [target if code else "-m", *plan.args]
    _enter_path(os.path.dirname(os.path.realpath(target)) if code else os.getcwd())
    module = sys.modules["__main__"] = ModuleType("__main__")
    vars(module).update(__builtins__=builtins, __annotations__={})
    try:
        if code is None:
            _run_module(session)
        else:
            path = code.co_filename
            vars(module).update(__file__=path, __cached__=None, __loader__=SourceFileLoader("__main__", path))
            exec(code, vars(module))
    except SystemExit as leaving:
        session.endings.exiting(leaving.code, leaving.__context__, frames_of(leaving.__traceback__))
        raise
    except Stop:
        sys.exit(1)
    except KeyboardInterrupt as error:
        if plan.standalone:
            hide_in_traceback(error)
            _show(error)
        sys.exit(130)
    except BaseException as error:
        session.fail(error, show=functools.partial(_show, error))
        sys.exit(1)
    session.ran_to_its_end()


def _run_module(session: Session) -> None:
    name = session.plan.target
    try:
        found = None if name.startswith(".") else importlib.util.find_spec(name)
    except ModuleNotFoundError as error:
        if not (name + ".").startswith(f"{error.name}."):
            raise
        found = None
    if found and found.submodule_search_locations is not None:
        name += ".__main__"
        found = importlib.util.find_spec(name)
    if found is None:
        session.finish()
        _refuse(session.plan, f"there is no module named {name}")
    runpy._run_module_as_main(session.plan.target)  # type: ignore[attr-defined]


def _show(error: BaseException) -> None:
    with contextlib.suppress(Exception):  # the program may have closed a stream, or set a broken hook
        sys.stdout.flush()
    with contextlib.suppress(Exception):
        sys.excepthook(type(error), error, error.__traceback__)
        sys.stderr.flush()


def _watch_other_endings(session: Session) -> None:
    leave = os._exit
    complain = getattr(threading, "excepthook", None)

    def leaving(*args: Any, **kwargs: Any) -> None:
        try:
            status = args[0] if args else kwargs.get("status")
            session.endings.exiting(status, sys.exc_info()[1], frames_above(sys._getframe(1)))
        finally:
            leave(*args, **kwargs)

    def excepthook(raised: Any) -> None:
        error = raised.exc_value
        if isinstance(error, Stop):
            return

        def show() -> None:
            if complain is not None:
                traceback = error.__traceback__ if error else None
                complain(threading.ExceptHookArgs([raised.exc_type, error, traceback, raised.thread]))

        # A helper thread that dies is its owner's business; one that dies in the user's code is not.
        sites = [(frame.f_code, offset) for frame, offset in frames_of(raised.exc_traceback)]
        if isinstance(error, Exception) and session.places.user_stack(sites):
            session.fail(error, show)
        else:
            show()

    os._exit = StandIn(leave, leaving, home="os")
    threading.excepthook = excepthook
