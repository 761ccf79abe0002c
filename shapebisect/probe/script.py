"""Runs a script or a module as `python` would, under a recording session."""

from __future__ import annotations

import builtins
import importlib.util
import json
import os
import runpy
import sys
import threading
from importlib.machinery import SourceFileLoader
from types import ModuleType
from typing import Any

from .places import frames_of
from .session import Session, Stop, format_error

_replaced_main = sys.modules["__main__"]  # held, or its globals could be cleared while it runs


def main(args: list[str]) -> None:
    with open(args[0], encoding="utf-8") as file:
        plan = json.load(file)
    if importlib.util.find_spec("torch") is None:
        _refuse(plan, "torch")
    run(plan)


def _refuse(plan: dict[str, Any], reason: str) -> None:
    with open(os.path.join(plan["folder"], "refused"), "w", encoding="utf-8") as file:
        file.write(reason)
    sys.exit(2)


def run(plan: dict[str, Any]) -> None:
    target = plan["target"]
    sys.argv = [target, *plan["args"]]
    sys.path.insert(0, os.getcwd() if plan["kind"] == "module" else os.path.dirname(os.path.realpath(target)))
    code = None
    if plan["kind"] == "script":
        try:
            with open(target, "rb") as file:
                code = compile(file.read(), os.path.abspath(target), "exec", dont_inherit=True)
        except (SyntaxError, ValueError) as error:
            if plan.get("standalone"):
                raise
            where = f"{target}:{error.lineno}" if getattr(error, "lineno", None) else target  # type: ignore[union-attr]
            _refuse(plan, "{}: {}: {}".format(where, type(error).__name__, getattr(error, "msg", error)))

    session = Session(plan).begin()
    _watch_other_endings(session)
    module = sys.modules["__main__"] = ModuleType("__main__")
    vars(module).update(__builtins__=builtins, __annotations__={})
    try:
        if code is None:
            _run_module(plan)
        else:
            path = code.co_filename
            vars(module).update(__file__=path, __cached__=None, __loader__=SourceFileLoader("__main__", path))
            exec(code, vars(module))
    except SystemExit as leaving:
        session.exiting(leaving.code, leaving.__context__)
        raise
    except Stop:
        sys.exit(1)
    except Exception as error:
        _show(error)
        session.fail(error)
        sys.exit(1)
    except KeyboardInterrupt:
        sys.exit(130)


def _run_module(plan: dict[str, Any]) -> None:
    try:
        found = importlib.util.find_spec(plan["target"])
    except ModuleNotFoundError as error:
        if not (plan["target"] + ".").startswith(f"{error.name}."):
            raise
        found = None
    if found is None and not plan.get("standalone"):
        _refuse(plan, "no module named " + plan["target"])
    runpy._run_module_as_main(plan["target"])  # type: ignore[attr-defined]


def _show(error: Exception) -> None:
    sys.stdout.flush()
    if sys.excepthook is sys.__excepthook__:
        sys.stderr.write(format_error(error))
    else:
        sys.excepthook(type(error), error, error.__traceback__)
    sys.stderr.flush()


def _watch_other_endings(session: Session) -> None:
    leave = os._exit
    complain = getattr(threading, "excepthook", None)

    def _exit(status: int) -> None:
        if not session.child:
            session.exiting(status, sys.exc_info()[1])
        leave(status)

    def excepthook(raised: Any) -> None:
        if complain and not isinstance(raised.exc_value, Stop):
            complain(raised)
        # A helper thread that dies is its owner's business; one that dies in the user's code is not.
        error = raised.exc_value
        if isinstance(error, Exception) and session.places.user_stack(_sites_of(error)):
            session.fail(error)

    os._exit = _exit  # type: ignore[assignment]
    threading.excepthook = excepthook


def _sites_of(error: BaseException) -> list[Any]:
    return [(frame.f_code, offset) for frame, offset in frames_of(error.__traceback__)]
