"""Runs programs in forks of this interpreter, which imports torch once for thousands of runs."""

import contextlib
import functools
import gc
import importlib
import io
import multiprocessing
import os
import resource
import runpy
import sys
import traceback
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from multiprocessing.connection import Connection
from pathlib import Path
from types import FrameType
from typing import Any

# A slip can make a program endless or huge.
SECONDS_LIMIT = 120
MEMORY_LIMIT = 8 * 2**30


@dataclass
class Ending:
    finished: bool = False
    output: str = ""
    error: str = ""
    # The program's own frames, innermost first.
    frames: list[tuple[str, int]] = field(default_factory=list)
    lines_run: set[tuple[str, int]] = field(default_factory=set)


@functools.cache
def warm_up(module: str) -> None:
    importlib.import_module(module)
    gc.freeze()


def run_in_fork(folder: Path, entry: str, args: Sequence[str], *, note_lines: bool = False) -> Ending:
    warm_up("torch._dynamo")  # every optimizer imports it
    context = multiprocessing.get_context("fork")
    reader, writer = context.Pipe(duplex=False)
    child = context.Process(target=_run, args=(folder, [entry, *args], note_lines, writer))
    child.start()
    writer.close()
    ending = Ending()
    with reader, contextlib.suppress(EOFError):
        if reader.poll(SECONDS_LIMIT):
            ending = reader.recv()
    child.kill()
    child.join()
    return ending


def _run(folder: Path, argv: list[str], note_lines: bool, writer: Connection) -> None:
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_LIMIT, MEMORY_LIMIT))
    sys.modules["torch"].set_num_threads(1)
    script = folder / argv[0]
    os.chdir(folder)
    sys.argv, sys.dont_write_bytecode = argv, True
    sys.path.insert(0, str(script.parent))
    root = f"{folder}{os.sep}"
    ending, printed = Ending(), io.StringIO()
    if note_lines:
        sys.settrace(_line_noter(root, ending.lines_run))
    try:
        with contextlib.redirect_stdout(printed), contextlib.redirect_stderr(io.StringIO()):
            runpy.run_path(str(script), run_name="__main__")
        ending.finished = True
    except Exception as error:
        ending.error = f"{type(error).__name__}: {error}"
        for frame, line in traceback.walk_tb(error.__traceback__):
            if frame.f_code.co_filename.startswith(root):
                ending.frames.insert(0, (frame.f_code.co_filename.removeprefix(root), line))
    sys.settrace(None)
    ending.output = printed.getvalue()
    writer.send(ending)


def _line_noter(root: str, lines_run: set[tuple[str, int]]) -> Callable[..., Any]:
    def note(frame: FrameType, event: str, argument: object) -> Callable[..., Any] | None:
        if not frame.f_code.co_filename.startswith(root):
            return None
        lines_run.add((frame.f_code.co_filename.removeprefix(root), frame.f_lineno))
        return note

    return note
