"""Reads how a program ended from what Python printed."""

import os
import re
from pathlib import Path

from shapebisect.model.outcome import Outcome
from shapebisect.target.exits import could_be_chosen, killing_signal

_HEADER = "Traceback (most recent call last):"
_CHAINS = (
    "During handling of the above exception, another exception occurred:",
    "The above exception was the direct cause of the following exception:",
)
_OWN_FRAME = re.compile(r'^ *File "repro\.py", line (\d+)', re.M)
_RUNNER_FRAME = re.compile(r'^  File ".*[/\\]probe[/\\](?:runner[/\\]\w+|boot)\.py".*\n', re.M)
_RAISED = re.compile(r"^([A-Za-z_][\w.<>]*)(?:: ?|$)", re.M)
_THREAD = re.compile(r"^(?=(?:Current thread|Thread|Stack) .*most recent call first)", re.M)
_FATAL = re.compile(r"^(?:Fatal Python error|Windows fatal exception): ", re.M)
_RANK = re.compile(r"^\[rank\d+\]: ?", re.M)
_NOISE = re.compile(r"^(?:Exception ignored|Exception in thread|Process \S+:$|\[[WE]\d+ )", re.M)
_HINT = re.compile(r"\. Did you (?:mean:|forget to import) '[\w.]+'\?.*\Z")
"""Python adds it as it prints a wrong name. It is no part of the exception's message."""
_COLOUR = re.compile(r"\x1b\[[\d;]*m")


def relative(text: str, folder: Path) -> str:
    return text.replace(f"{folder}{os.sep}", "").replace(str(folder), ".")


def lines_of_traceback(traceback: str) -> tuple[int, ...]:
    """Frames that the message relays, from a worker, TorchScript or dynamo, come last."""
    return tuple(map(int, _OWN_FRAME.findall(traceback)))


def lines_of_stacks(dump: str) -> tuple[int, ...]:
    """From faulthandler's dump: the thread that died if it ran our lines, else the main one, the last."""
    threads = [thread for thread in _THREAD.split(dump) if _OWN_FRAME.search(thread)]
    threads.sort(key=lambda thread: thread.startswith("Current thread"))
    return lines_of_traceback(threads[-1])[::-1] if threads else ()


def timed_out(stacks: str, seconds: float) -> Outcome:
    first = _THREAD.search(stacks)
    stacks = stacks[first.start() :] if first else ""
    return Outcome(
        "timeout", lines=lines_of_stacks(stacks), traceback=_without_modules(stacks), seconds=seconds
    )


def ended(code: int, stderr: str, seconds: float) -> Outcome:
    """The outcome of a process that ended by itself."""
    if code == 0:
        return Outcome("passed", seconds=seconds)
    fatal = _FATAL.search(stderr)
    name = killing_signal(code)
    # A crash leaves faulthandler's dump, but for a kill, which leaves nothing.
    if name and (fatal or name == "SIGKILL" or not could_be_chosen(code)):
        stacks = _without_modules(stderr[fatal.start() :]) if fatal else ""
        return Outcome("signal", name, lines=lines_of_stacks(stacks), traceback=stacks, seconds=seconds)
    return (code == 1 and _raised(stderr, seconds)) or Outcome("exited", str(code), seconds=seconds)


def _without_modules(stacks: str) -> str:
    return _RUNNER_FRAME.sub("", stacks.partition("\nExtension modules:")[0])


def _raised(stderr: str, seconds: float) -> Outcome | None:
    text = _RANK.sub("", _COLOUR.sub("", stderr))
    # Only the main thread's traceback starts at the program's top level; a relayed one starts elsewhere.
    tops = list(re.finditer(rf'{re.escape(_HEADER)}\n  File "repro\.py", line \d+, in <module>', text))
    unparsed = re.search(r'^  File "repro\.py", line \d+\n', text, re.M)
    top = tops[-1] if tops else unparsed
    raised = top and _RAISED.search(text, top.end() + 1)
    if not top or not raised:
        return None
    noise = _NOISE.search(text, raised.end())
    end = noise.start() if noise else len(text)
    start = top.start()
    while text[:start].rstrip().endswith(_CHAINS) and (cause := text.rfind(_HEADER, 0, start)) >= 0:
        start = cause
    return Outcome(
        "raised",
        raised[1].rpartition(".")[2],
        _HINT.sub("", text[raised.end() : end].rstrip("\n")),
        lines_of_traceback(text[top.start() : end]),
        text[start:end].rstrip("\n") + "\n",
        seconds=seconds,
    )
