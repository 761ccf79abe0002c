"""Describes a failure, and saves it as a capture file."""

from __future__ import annotations

import contextlib
import json
import os
import sys
import threading
import time
import traceback
from typing import TYPE_CHECKING, Iterator, NamedTuple

from .. import capture_file
from ..expressions import missing_name
from ..frames import is_ours, own_error
from ..incident import Incident
from ..protocol import Header
from . import ranks, writes
from .surveys import save_survey

if TYPE_CHECKING:
    from . import Session

ENDED_ITSELF = "it ended itself, and no exception led to that"
_PHASES = (("torch.autograd", "backward"), ("torch.optim", "optimizer"), ("torch.utils.data", "data"))


class Description(NamedTuple):
    """A capture that is not yet saved. It holds nothing of the program's alive."""

    header: Header
    blobs: list[bytes]


def _say(text: str) -> None:
    with contextlib.suppress(OSError, ValueError):
        print(f"shapebisect: {text}", file=sys.stderr, flush=True)


@contextlib.contextmanager
def _room_to_work() -> Iterator[None]:
    """A program that ran into its own limit on memory has left none for its capture."""
    if sys.platform == "win32":
        yield
        return
    import resource

    soft, hard = resource.getrlimit(resource.RLIMIT_AS)
    with contextlib.ExitStack() as stack:
        if soft != hard:
            resource.setrlimit(resource.RLIMIT_AS, (hard, hard))
            stack.callback(resource.setrlimit, resource.RLIMIT_AS, (soft, hard))
        yield


def _phase_by_frames(incident: Incident) -> str:
    """The phase of a run that could not be traced."""
    modules = " ".join(str(frame.f_globals.get("__name__")) for frame, _ in incident.frames)
    for module, phase in _PHASES:
        if module in modules:
            return phase
    if incident.failure["error"] == "RuntimeError" or "torch" in modules:
        return "forward"
    return incident.failure["phase"]


class Captures:
    def __init__(self, session: Session) -> None:
        self._session = session
        self.count = 0
        self.busy = False
        self._saved: set[object] = set()

    def start_over(self) -> None:
        self.busy = False
        self._saved.clear()

    @property
    def any_saved(self) -> bool:
        return bool(self._saved)

    def save(self, incident: Incident, described: Description | None = None) -> None:
        session, plan = self._session, self._session.plan
        sort: object = None
        if plan.standalone:  # the program goes on after a NaN or a dead thread, and may then fail otherwise
            sort = (incident.failure["kind"], threading.current_thread() is threading.main_thread())
        if self.busy or session.ended or sort in self._saved or (incident.only_exits and self._saved):
            return
        if not incident.survived:
            self._saved.add(sort)
        try:
            with _room_to_work():
                self._write(described or self.describe(incident))
        except Exception as problem:  # the program's own ending must not change on our account
            reason = getattr(problem, "strerror", None) or f"{type(problem).__name__}: {problem}"
            if plan.standalone:
                _say(f"cannot write a capture to {plan.folder}: {reason}")
            elif not session.child:
                folder = os.path.dirname(plan.folder)
                session.refuse(f"the script failed, but its state cannot be saved in {folder}: {reason}")

    def describe(self, incident: Incident, why_no_trace: str = "") -> Description:
        self.busy = True
        try:
            with _room_to_work():
                return self._describe(incident, why_no_trace)
        finally:
            self.busy = False

    def _describe(self, incident: Incident, why_no_trace: str) -> Description:
        session, places = self._session, self._session.places
        failure, frames, error = incident.failure, incident.frames, incident.error
        main = getattr(sys.modules["__main__"], "__file__", None)
        header = Header(
            time=time.time(),
            failure=failure,
            facts=incident.facts,
            untraced=ENDED_ITSELF if incident.only_exits else why_no_trace or session.untraced,
            entry=places.relative(main) if main and not is_ours(main) else "",
            sources={},
            roots=[places.cwd, *places.roots],
        )
        failure.setdefault("stack", places.user_stack([(it.f_code, at) for it, at in reversed(frames)]))
        failure["test"] = session.test
        if error is not None:
            failure["traceback"] = "".join(
                traceback.format_exception(type(error), error, error.__traceback__)
            )
            incident.facts["missing"] = missing_name(error, places, *frames[-1]) if frames else None
            header["own_error"] = own_error(error, frames)
        with contextlib.suppress(Exception):
            header["rank"] = ranks.describe_rank(session, incident)
        blobs: list[bytes] = []
        if session.tracer is not None and not header["untraced"]:
            try:
                trace, contents = session.tracer.conclude(incident)
                json.dumps(trace)  # one that cannot be written must cost only itself
                header["trace"], blobs = trace, contents
            except Exception as problem:  # the failure itself is still worth reporting
                if os.environ.get("SHAPEBISECT_DEBUG"):
                    traceback.print_exc()
                header["untraced"] = f"the trace could not be saved ({type(problem).__name__}: {problem})"
        if "trace" not in header and "torch" in sys.modules and not incident.only_exits:
            failure["phase"] = _phase_by_frames(incident)
        return Description(header, blobs)

    def _write(self, described: Description) -> None:
        from ..environment import collect
        from ..environment.torch_build import torch_facts

        session, header = self._session, described.header
        header["sources"] = session.places.sources()
        if "torch" in sys.modules:
            with contextlib.suppress(Exception):
                header["torch"] = torch_facts(sys.modules["torch"])
        if session.plan.standalone:
            with contextlib.suppress(Exception):
                header["environment"] = collect(header.get("torch"))
        if header["failure"]["kind"] not in ("signal", "hang"):  # there the process is not fit to go on
            save_survey(session)
        path = self._next_path()
        with writes.uncounted():
            capture_file.write(path, header, described.blobs)
        self.count += 1
        if session.plan.standalone:
            _say(f"wrote {session.places.relative(path)}")

    def _next_path(self) -> str:
        plan = self._session.plan
        parts = []
        if plan.standalone:
            os.makedirs(plan.folder, exist_ok=True)
            parts.append(plan.run_name)
        if self._session.child:
            parts.append(f"child-{os.getpid()}-{self.count}")
        elif not plan.standalone:
            parts.append("main")
        elif self.count:
            parts.append(str(self.count + 1))
        return os.path.join(plan.folder, ".".join([*parts, "capture"]))
