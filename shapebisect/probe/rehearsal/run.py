"""Runs the copy in this process, which it ends."""

from __future__ import annotations

import builtins
import contextlib
import faulthandler
import json
import os
import random
import runpy
import sys
import time
import traceback
from types import ModuleType
from typing import Iterator

from ..imports import when_imported
from ..places import USER, Places
from ..protocol import ACCOUNT_FILE, OUTPUT_FILE, Account, Plan, Rehearsal
from .cells import run_cells
from .stage import set_stage
from .warned import watch_warnings
from .watch import Watch

SECONDS_BETWEEN_ACCOUNTS = 0.2
LONGEST_MESSAGE, LONGEST_CHAIN = 20_000, 8
HEAVY_SHARE_OF_MEMORY = 0.1


class Run:
    def __init__(self, asked: Rehearsal) -> None:
        self._asked = asked
        self._pid, self._exit = os.getpid(), os._exit
        self._known = set(sys.modules)
        self._told_at = 0.0
        self._cells: dict[str, str] = {}
        self._watch = Watch(asked, self._tell)
        self._account = Account(warnings=[])

    def perform(self) -> None:
        asked = self._asked
        _seed(asked["seed"])
        watch_warnings(self._account["warnings"])
        when_imported("torch", self._watch.install)
        self._tell("")
        try:
            self._start()
        except BaseException as error:
            if not isinstance(error, SystemExit) or error.code not in (0, None):
                self._describe(error)
                self._tell("failed")
        self._tell("end")

    def _start(self) -> None:
        asked, plan = self._asked, None
        if asked["recording"] is not None:
            what = (asked["kind"], asked["target"], asked["args"])
            plan = Plan(asked["cwd"], asked["results"], *what, **asked["recording"])
        _renew_imports(asked)
        if asked["cells"]:
            run_cells(asked, plan, self._cells)
        elif plan is not None:
            from ..session.script import run

            run(plan)
        else:
            _run_untraced(asked)

    def _describe(self, error: BaseException) -> None:
        chain = list(_chain(error))
        self._account["errors"] = [(type(it).__name__, str(it)[:LONGEST_MESSAGE]) for it in chain]
        places = Places(self._asked["cwd"], self._asked["target"], [])
        raised = next((it for it in chain if isinstance(it, Exception)), error)
        frames = [(frame.f_code.co_filename, line) for frame, line in traceback.walk_tb(raised.__traceback__)]
        self._account["frames"] = [
            (self._cells.get(name) or places.relative(name), line)
            for name, line in reversed(frames)
            if name in self._cells or places[name] == USER
        ]

    def _tell(self, ending: str) -> None:
        """With an ending, this does not return."""
        is_due = ending or time.monotonic() - self._told_at > SECONDS_BETWEEN_ACCOUNTS
        if is_due and os.getpid() == self._pid:  # not a child that the program has forked
            self._told_at = time.monotonic()
            self._account.update(self._watch.so_far())
            if ending:
                imported = [
                    name for name in list(sys.modules) if name not in self._known and _is_installed(name)
                ]
                self._account.update(Account(ending=ending, imported=imported, heavy=_is_heavy()))
                self._account.update(self._watch.at_the_end())
            path = os.path.join(self._asked["results"], ACCOUNT_FILE)
            with open(path + ".partial", "w", encoding="utf-8") as file:
                json.dump(self._account, file)
            os.replace(path + ".partial", path)
        if ending:
            for stream in (sys.stdout, sys.__stdout__):
                with contextlib.suppress(Exception):
                    stream.flush()  # type: ignore[union-attr]
            self._exit(0)


def main(args: list[str]) -> None:
    # Its thread is in the way of `isolate`, and the runner still ends us.
    faulthandler.cancel_dump_traceback_later()
    with open(args[0], encoding="utf-8") as file:
        asked: Rehearsal = json.load(file)
    os.dup2(os.open(os.path.join(asked["results"], OUTPUT_FILE), os.O_CREAT | os.O_WRONLY, 0o600), 1)
    sys.path[:] = [folder for folder in sys.path if os.path.realpath(folder) != os.getcwd()]
    sys.dont_write_bytecode = True
    Run(set_stage(asked)).perform()


def _seed(seed: int) -> None:
    """So that copies of a program that does not seed itself can be compared."""
    random.seed(seed)
    when_imported("numpy.random", lambda module: module.seed(seed))
    when_imported("torch", lambda torch: torch.manual_seed(seed))


def _renew_imports(asked: Rehearsal) -> None:
    """The interpreter was started in another folder, and has imported what the user's modules would hide."""
    target = os.path.dirname(os.path.realpath(asked["target"]))
    variable = filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))
    folders = [os.getcwd() if asked["kind"] == "module" else target]
    folders += [os.path.abspath(folder) for folder in variable if not os.path.isabs(folder)]
    sys.path[:0] = folders
    sys.path_importer_cache.clear()
    names = list(sys.modules)
    later = names[names.index(__name__.partition(".")[0]) :]
    hidden = {
        top
        for top in {name.partition(".")[0] for name in later} - {"__main__", *sys.builtin_module_names}
        for folder in folders
        if any(os.path.isfile(os.path.join(folder, it)) for it in (f"{top}.py", f"{top}/__init__.py"))
    }
    for name in later:
        if name.partition(".")[0] in hidden:
            del sys.modules[name]


def _run_untraced(asked: Rehearsal) -> None:
    sys.argv = [asked["target"], *asked["args"]]
    module = sys.modules["__main__"] = ModuleType("__main__")
    vars(module).update(__builtins__=builtins, __annotations__={})
    if asked["kind"] == "module":
        runpy._run_module_as_main(asked["target"])  # type: ignore[attr-defined]
        return
    module.__file__ = os.path.abspath(asked["target"])
    with open(module.__file__, "rb") as file:
        code = compile(file.read(), module.__file__, "exec", dont_inherit=True)
    exec(code, vars(module))


def _is_installed(name: str) -> bool:
    file = getattr(sys.modules.get(name), "__dict__", {}).get("__file__")
    return isinstance(file, str) and "-packages" in file and not name.startswith("_shapebisect")


def _chain(error: BaseException | None) -> Iterator[BaseException]:
    for _ in range(LONGEST_CHAIN):
        if error is not None:
            yield error
            error = error.__cause__ or error.__context__


def _is_heavy() -> bool:
    if sys.platform != "linux" or getattr(sys.modules.get("torch.cuda"), "_initialized", False):
        return True
    import resource

    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 > HEAVY_SHARE_OF_MEMORY * memory
