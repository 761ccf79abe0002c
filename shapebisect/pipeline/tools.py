"""The processes that the stages use. A caller that has its own, as the tests do, hands them in."""

import contextlib
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

from shapebisect.model.capture import Capture
from shapebisect.model.environment import Environment
from shapebisect.model.errors import UserError
from shapebisect.model.launch import Launch
from shapebisect.model.outcome import Outcome, Program
from shapebisect.probe.protocol import Comparisons, Rerun
from shapebisect.target.environment import start_environment
from shapebisect.target.leftovers import guarded
from shapebisect.target.ranks import TorchrunRecorder
from shapebisect.target.record import Recorder
from shapebisect.target.run.fresh import native_backtrace, start_fresh
from shapebisect.target.run.runner import WarmRunner, open_runner

LEAST_ROOM = 256 * 1024


class Recording(Protocol):
    """Runs the user's program under the probe. `target.record.Recorder` is the real one."""

    runs: int
    last_tick: int

    def run(self, rerun: Rerun | None = None) -> Capture | None: ...

    def written(self, capture: Capture, ours: Path) -> tuple[str, ...]: ...

    def survey(self) -> Capture | None: ...

    def comparisons(self) -> Comparisons: ...

    def wind_down(self) -> None: ...

    def interrupt(self) -> None: ...


class PendingOutcome(Protocol):
    def wait(self) -> Outcome: ...

    def cancel(self) -> None: ...


class PendingFacts(Protocol):
    def wait(self, torch_facts: Mapping[str, Any] | None = None) -> Environment: ...

    def cancel(self) -> None: ...


@dataclass(frozen=True)
class Prover:
    """All that takes a fresh interpreter."""

    python: Path
    compile_cache: Path

    def start(self, program: Program, timeout: float) -> PendingOutcome:
        env = {"TORCHINDUCTOR_CACHE_DIR": str(self.compile_cache)}
        return start_fresh(self.python, program, timeout, env=env)

    def native_backtrace(self, program: Program, timeout: float) -> str:
        return native_backtrace(self.python, program, timeout)

    def start_environment(self) -> PendingFacts:
        return start_environment(self.python, import_torch=False)


@dataclass(frozen=True)
class Tools:
    recorder: Recording
    runner: WarmRunner
    prover: Prover


@contextlib.contextmanager
def open_tools(launch: Launch, settings: Mapping[str, Any]) -> Iterator[Tools]:
    """`settings` are fields of the probe's `Plan`."""
    check_room()
    with contextlib.ExitStack() as stack:
        scratch = Path(tempfile.mkdtemp(prefix="shapebisect-run-")).absolute()
        stack.enter_context(guarded(scratch))
        stack.callback(shutil.rmtree, scratch, ignore_errors=True)
        recorder = (TorchrunRecorder if launch.ranks else Recorder)(launch, scratch, settings)
        stack.callback(recorder.interrupt)
        runner = stack.enter_context(open_runner(launch.python))  # it warms while the script runs
        yield Tools(recorder, runner, Prover(launch.python, runner.compile_cache))


def check_room() -> None:
    """A candidate that cannot write its outcome would pass for one that does not fail."""
    folder = tempfile.gettempdir()
    if shutil.disk_usage(folder).free < LEAST_ROOM:
        raise UserError(f"there is no space left in {folder}: free some, or set TMPDIR")
