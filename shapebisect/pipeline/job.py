"""What the stages are given, and what they hand on."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Protocol

from shapebisect.model.capture import Capture
from shapebisect.model.failure import Place
from shapebisect.model.graph import Graph
from shapebisect.model.launch import Launch
from shapebisect.model.outcome import Program
from shapebisect.model.reasons import Reason
from shapebisect.model.report import Variant
from shapebisect.model.suspicion import Checks
from shapebisect.pipeline.tools import Tools
from shapebisect.reduce.trials import Trials
from shapebisect.render.script import render


@dataclass(frozen=True)
class Options:
    budget: float
    jobs: int
    max_runs: int | None = None
    attempts: int = 1
    timeout: float | None = None
    nan: bool = True
    compare_steps: int = 0
    source: bool = False
    fix: bool = False
    own: tuple[str, ...] = ()
    checks: Checks = field(default_factory=Checks)

    @property
    def for_the_probe(self) -> dict[str, Any]:
        return {
            "nan": self.nan,
            "timeout": self.timeout,
            "compare": self.compare_steps,
            "own": self.own,
            "fail_on_warning": self.checks.fail_on_warning,
        }


class Observer(Protocol):
    def stage(self, name: str | None) -> None:
        """None while the user's program has the terminal."""

    def progress(self, *, candidates: int | None = None, left: str | None = None) -> None: ...

    def say(self, text: str) -> None: ...

    def ask(self, question: str) -> bool | None:
        """None if there is no terminal to ask on."""


@dataclass(frozen=True)
class Repro:
    program: Program
    graph: Graph | None = None
    lines: Mapping[int, Place] = field(default_factory=dict)
    """For a reduced source: where each of its lines came from."""
    holds_user_data: bool = False
    control: tuple[Variant, Place] | None = None
    """For a comparison: the repro with the setting changed that makes it pass, and that setting's line."""

    @staticmethod
    def of(graph: Graph) -> "Repro":
        holds_data = any(value.fill.kind == "data" and value.numel > 1 for value in graph.inputs)
        return Repro(render(graph).commented, graph, holds_user_data=holds_data)


@dataclass(frozen=True)
class Found:
    """A failure, and how far the search for its repro has come."""

    capture: Capture
    repro: Repro | None = None
    start: Graph | None = None
    """The slice that a reduced graph began as."""
    reason: Reason | None = None
    """Why there is no repro, or why it is not as small as it could be."""
    remarks: tuple[Reason, ...] = ()
    traceback: str = ""
    """What the repro printed in a fresh interpreter, once it has been verified."""

    def with_capture(self, capture: Capture) -> "Found":
        return replace(self, capture=replace(capture, failure=capture.failure.shortened()))

    def remarking(self, remark: Reason) -> "Found":
        return replace(self, remarks=(*self.remarks, remark))


@dataclass(frozen=True)
class Job:
    launch: Launch
    options: Options
    tools: Tools
    observer: Observer
    trials: Trials
    keep: Callable[[Found], None]
    """Is told of each step forward, so that an interrupt loses nothing."""
    out: Path
    """The result's folder."""
