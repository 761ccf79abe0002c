"""Says where a rank of a distributed job stood, and has it leave a capture when its launcher ends it."""

from __future__ import annotations

import _thread
import atexit
import contextlib
import faulthandler
import gc
import os
import pickle
import signal
import sys
import threading
import time
from typing import TYPE_CHECKING, Any

from ..frames import frames_above
from ..incident import Incident
from ..places import USER

if TYPE_CHECKING:
    from ..frames import Frames
    from ..protocol import PlaceEntry
    from . import Session

MOST_COLLECTIVES, SAVING_SECONDS = 256, 20
STARTED = time.time()
_DDP_MODULE = "torch.nn.parallel.distributed"
_DDP_OPTIONS = ("static_graph", "find_unused_parameters", "gradient_as_bucket_view")
# The flight recorder names dtypes as C++ does.
_DTYPES = {"Float": "float32", "Double": "float64", "Half": "float16", "Long": "int64", "Int": "int32"}
_DTYPES.update(Short="int16", Char="int8", Byte="uint8", ComplexFloat="complex64")


def launched_as() -> tuple[int, int] | None:
    """The rank and the number of ranks that a launcher gave this process."""
    with contextlib.suppress(KeyError, ValueError):
        return int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    return None


def describe_rank(session: Session, incident: Incident) -> dict[str, Any] | None:
    dist: Any = sys.modules.get("torch.distributed")
    in_group = dist is not None and dist.is_available() and dist.is_initialized()
    position = (dist.get_rank(), dist.get_world_size()) if in_group else launched_as()
    if position is None:
        return None
    return {
        "number": position[0],
        "world": position[1],
        "started": STARTED,
        "calling": _calling(incident.frames),
        "collectives": _collectives(session),
        "replica": _replica(session, incident),
    }


def _calling(frames: Frames) -> str:
    inside = (it for it, _ in frames if it.f_globals.get("__name__") == "torch.distributed.distributed_c10d")
    return next((frame.f_code.co_name for frame in inside), "")


def _collectives(session: Session) -> list[dict[str, Any]]:
    c10d = sys.modules.get("torch._C._distributed_c10d")
    entries = []
    for dump in ("_dump_fr_trace", "_dump_nccl_trace"):
        if hasattr(c10d, dump):
            entries += pickle.loads(getattr(c10d, dump)()).get("entries", [])[-MOST_COLLECTIVES:]
    return [_collective(session, it) for it in entries if "collective_seq_id" in it and not it.get("is_p2p")]


def _collective(session: Session, entry: dict[str, Any]) -> dict[str, Any]:
    places, frames = session.places, entry.get("frames", [])
    backend, _, name = entry["profiling_name"].partition(":")
    stack = []
    for frame in frames:
        if places[frame["filename"]] == USER:
            file, line = places.relative(frame["filename"]), frame["line"]
            text = "".join(places.text(file).split("\n")[line - 1 : line]).strip()
            stack.append({"file": file, "line": line, "text": text, "function": frame["name"]})
    return {
        "group": entry["process_group"][0],
        "number": entry["collective_seq_id"],
        "name": name.strip("_").replace("_base", "").replace("allgather", "all_gather"),
        "backend": backend,
        "shapes": entry["input_sizes"],
        "dtypes": [_DTYPES.get(dtype, dtype.lower()) for dtype in entry.get("input_dtypes", [])],
        "stack": stack,
        # On a GPU, backward runs in a thread that has no frames.
        "in_backward": not frames or any(frame["name"] == "backward" for frame in frames),
        "done": entry["retired"],
    }


def _replica(session: Session, incident: Incident) -> dict[str, Any] | None:
    """The model under DDP, if it was DDP that raised."""
    if incident.error is None or not incident.frames or _DDP_MODULE not in sys.modules:
        return None
    kind, frame = sys.modules[_DDP_MODULE].DistributedDataParallel, incident.frames[-1][0]
    if (
        frame.f_globals.get("__name__") != _DDP_MODULE
        and "reducer" not in incident.failure["message"].lower()
    ):
        return None
    near = [it.f_locals.get("self") for it, _ in incident.frames if it.f_globals is frame.f_globals]
    called = session.tracer.layers.models.things() if session.tracer else []
    models = (
        it for things in (near, called, gc.get_objects()) for it in things if issubclass(type(it), kind)
    )
    model = next((it for it in models if "reducer" in vars(it)), None)
    if model is None:
        return None
    parameters, seen = [], set()
    for path, layer in _layers(model.module, ""):
        built = _built_at(session, layer)
        for name, parameter in layer._parameters.items():
            if parameter is not None and parameter.requires_grad and id(parameter) not in seen:
                seen.add(id(parameter))
                if path + name not in model.parameters_to_ignore:
                    parameters.append({"name": path + name, "built": built})
    options = {name: True for name in _DDP_OPTIONS if vars(model).get(name)}
    return {"options": options, "built": _built_at(session, model), "parameters": parameters}


def _layers(module: Any, path: str) -> list[tuple[str, Any]]:
    """Not `named_modules`, which the user may have overridden."""
    children = [(name, child) for name, child in module._modules.items() if child is not None]
    return [(path, module), *(it for name, child in children for it in _layers(child, f"{path}{name}."))]


def _built_at(session: Session, module: Any) -> PlaceEntry | None:
    recipe = session.tracer.layers.known(module)[0] if session.tracer else None
    return next(iter(session.places.user_stack(recipe.sites)), None) if recipe else None


def note_the_end(session: Session) -> None:
    """Tell the waiting tool that this rank ran to its end, in case another is waiting for it."""
    incident = Incident.of("exception", "SystemExit", "exit status 0", [])
    described = session.captures.describe(incident)
    rank = described.header.get("rank")
    if rank:
        rank["ended"] = incident.facts["survived"] = True  # a last check may still fail
        session.captures.save(incident, described)


def watch_for_termination(session: Session) -> None:
    """A rank that waits in a collective runs no handler of Python's, so faulthandler's wakes a thread.

    A handler that the program sets replaces this one.
    """
    launched = launched_as()
    if not launched or launched[1] < 2 or not hasattr(faulthandler, "register") or not _has_no_handler():
        return
    signalled, stacks = os.pipe()
    saving = threading.RLock()

    def watch() -> None:
        os.read(signalled, 1)
        with saving, contextlib.suppress(Exception):
            _save_as_terminated(session)
        faulthandler.unregister(signal.SIGTERM)
        os.kill(os.getpid(), signal.SIGTERM)

    def stand_down() -> None:
        if _has_no_handler():
            faulthandler.unregister(signal.SIGTERM)

    def finish_saving(pid: int = os.getpid()) -> None:
        if os.getpid() == pid:
            saving.acquire(timeout=SAVING_SECONDS)
            stand_down()

    os.set_blocking(stacks, False)
    faulthandler.register(signal.SIGTERM, stacks)
    os.register_at_fork(after_in_child=stand_down)
    atexit.register(finish_saving)
    _thread.start_new_thread(watch, ())


def _has_no_handler() -> bool:
    return signal.getsignal(signal.SIGTERM) == signal.SIG_DFL


def _save_as_terminated(session: Session) -> None:
    captures, deadline = session.captures, time.monotonic() + SAVING_SECONDS
    # It may be saving a failure of its own, which says more.
    while (captures.busy or (captures.any_saved and not captures.count)) and time.monotonic() < deadline:
        time.sleep(0.02)
    if not captures.any_saved and not captures.count:
        frames = frames_above(sys._current_frames().get(threading.main_thread().ident or 0))
        incident = Incident.of("signal", "SIGTERM", "killed by SIGTERM", frames)
        captures.save(incident, captures.describe(incident, "it was killed from outside, which is no crash"))
