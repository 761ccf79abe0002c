"""Runs the job's files, a few at a time, and publishes each result as it comes."""

import contextlib
import signal
import threading
import time
from collections import deque
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from shapebisect.ci.child import Child
from shapebisect.ci.discover import discover
from shapebisect.ci.publish import Publisher
from shapebisect.ci.settings import Settings
from shapebisect.model.errors import ExitCode
from shapebisect.model.job import Result
from shapebisect.target.interpreter import find_python

_POLL_SECONDS = 0.02
# GitHub kills a cancelled step 7.5 s after it has interrupted it.
_GRACE_SECONDS = 5


def run_job(settings: Settings) -> int:
    """Returns the exit code: 0 if every file passed, 1 if not, 130 if the job was stopped."""
    found = discover(settings)
    index, count = settings.shard
    waiting = deque(found[index - 1 :: count])
    choice: list[str] = []
    options = _options(settings, find_python(settings.python, choice.append))
    publisher = Publisher(list(waiting), settings.junit)
    for line in choice:
        publisher.say(line)
    share = f" of {len(found)} (shard {index}/{count})" if count > 1 else ""
    publisher.say(f"Files to run: {len(waiting)}{share}")
    children: list[Child] = []
    with _stop_requests() as stop:
        try:
            while (waiting or children) and not stop.is_set():
                while waiting and len(children) < settings.jobs:
                    children.append(Child(waiting.popleft(), settings.out, options))
                time.sleep(_POLL_SECONDS)
                for child in [child for child in children if not child.running()]:
                    children.remove(child)
                    publisher.add(child.collect())
        finally:
            for result in _stopped(children):
                publisher.add(result)
        publisher.close()
    if stop.is_set():
        return ExitCode.INTERRUPTED
    return 0 if all(result.verdict == "passed" for result in publisher.results) else 1


def _options(settings: Settings, python: Path) -> list[str]:
    # The checkout is a throwaway, so a notebook that wrote files may run again.
    options = ["--python", str(python), "--max-runs", "3"]
    for flag, seconds in (("--budget", settings.budget), ("--timeout", settings.timeout)):
        if seconds is not None:
            options += [flag, str(seconds)]
    if settings.fix:
        options.append("--fix")
    options += [f"--fail-on={code}" for code in settings.fail_on]
    options += [f"--fail-on-warning={pattern}" for pattern in settings.fail_on_warning]
    return options


def _stopped(children: list[Child]) -> list[Result]:
    for child in children:
        child.ask_to_stop()
    deadline = time.monotonic() + _GRACE_SECONDS
    while any(child.running() for child in children) and time.monotonic() < deadline:
        time.sleep(_POLL_SECONDS)
    results = [child.collect() for child in children]
    return [replace(r, verdict="unfinished", headline="") if r.verdict == "error" else r for r in results]


@contextlib.contextmanager
def _stop_requests() -> Iterator[threading.Event]:
    """Signals only set a flag, so that none lands in the middle of writing a result."""
    stop = threading.Event()
    numbers = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGBREAK") if hasattr(signal, name)]
    before = {number: signal.signal(number, lambda *_: stop.set()) for number in numbers}
    try:
        yield stop
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
