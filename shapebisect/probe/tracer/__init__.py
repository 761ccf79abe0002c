"""Records the user's tensor ops. Needs torch 2.1 or later."""

from __future__ import annotations

import contextlib
import sys
import threading
from types import FrameType
from typing import TYPE_CHECKING, Any, Iterator

import torch

from ..incident import Incident
from ..protocol import Rerun
from .closeup import CloseUp
from .compare import Comparison
from .compiled import CompiledCalls
from .layers import Layers
from .loaders import Loaders
from .memory import Growth
from .patches import Patches
from .postmortem import PostMortem
from .raiser import op_frames, repeat_in
from .recorder import Recorder
from .repeats import Repeats
from .survey import Survey
from .training import Training
from .wrappers import Wrappers

if TYPE_CHECKING:
    from ..frames import Frames
    from ..session import Session
    from .records import Call

ONE_OP = {
    "torch": ("from_numpy",),
    "torch.testing": ("assert_close",),
    "torch.nn.utils": ("clip_grad_norm_", "clip_grad_value_"),
    "torch.nn.utils.rnn": ("pack_padded_sequence", "pad_packed_sequence", "pad_sequence", "pack_sequence"),
    "torch.autograd.forward_ad": ("make_dual", "unpack_dual"),
}
"""Functions that the mode does not see, or sees only in pieces that no user wrote."""


class Tracer:
    def __init__(self, session: Session) -> None:
        self.session = session
        self._rerun = rerun = session.plan.rerun or Rerun()
        self.recorder = recorder = Recorder(session.places, rerun.window)
        recorder.crash_tick, recorder.on_crash_tick = rerun.crash_tick, session.watchdog.about_to_crash
        self.growth = Growth()
        self.patches = patches = Patches(recorder)
        self.layers = Layers(recorder, patches, session.endings.release_ended_frames)
        self.training = Training(recorder, patches, session, self._new_step)
        self.loaders = Loaders(recorder, patches, session.watchdog.watch_for_crashes)
        self.wrappers = Wrappers(recorder, patches, self.layers, self.training)
        self.compiled = CompiledCalls(recorder, patches, self.layers)
        for module, names in ONE_OP.items():
            for name in names:
                patches.as_op(sys.modules[module], name, f"{module}.{name}")
        patches.replace(threading.Thread, "_bootstrap_inner", self._threading)
        self.closeup = CloseUp(recorder, self.training, session, rerun.seek_nan) if rerun.focus else None
        self.comparison = Comparison(recorder, session) if session.plan.compare else None
        self.training.watcher = self.closeup or self.comparison or self.training.watcher
        is_first_run = not (session.plan.standalone or session.child or session.plan.rerun)
        self.survey = Survey(recorder, self.layers, self.training) if is_first_run else None
        self.training.survey = self.survey
        self._new_step()
        self.switch(True)

    def _new_step(self) -> None:
        recorder = self.recorder
        self.session.endings.forget_logged_error()
        recorder.guard(self.growth.note, recorder.step, recorder.tensors)
        recorder.inspector = None
        if self.survey is not None:
            self.survey.end_step()
        if self.closeup is not None:
            # The first step too: it is where the data is prepared.
            self.closeup.new_step(recorder.step == 1 or recorder.step >= self._rerun.focus - 1)
            if self.closeup.active:
                recorder.inspector = self.closeup
        elif self.comparison is not None:
            self.comparison.active = self.comparison.active and recorder.step <= self.session.plan.compare
            if self.comparison.active:
                recorder.inspector = self.comparison
        was_recording = not recorder.pace.only_failures
        recorder.pace.new_step(records_all=recorder.inspector is not None or bool(self._rerun.window))
        if was_recording and recorder.pace.only_failures:  # they are about to change unseen
            recorder.tensors.forget_all_but_weights()

    def _threading(self, run: Call) -> Call:
        def running(*args: Any) -> None:
            with self.recorder.switched(not self.session.ended):  # the mode is per thread
                run(*args)

        return running

    def switch(self, on: bool) -> None:
        if on != self.recorder.is_on():
            self.recorder.switch(on)

    def is_running_op(self, frame: FrameType | None) -> bool:
        while frame is not None and frame.f_code not in (Recorder.run.__code__, Repeats.run.__code__):
            frame = frame.f_back
        return frame is not None

    def saw_raise(self, frames: Frames) -> bool:
        return bool(op_frames(frames)) or repeat_in(frames) is not None

    def finish_checks(self) -> None:
        self.recorder.guard(self.training.nans.read_the_rest)

    def conclude(self, incident: Incident) -> tuple[dict[str, Any], list[bytes]]:
        """The trace of a failure. Completes the failure with its kind, phase and step."""
        inspector, self.recorder.inspector = self.recorder.inspector, None
        try:
            # The failure may have been noticed behind the guard, where no function is overridden.
            with torch._C._EnableTorchFunction(), self.recorder.switched(False):
                return PostMortem(self, incident).trace()
        finally:
            self.recorder.inspector = inspector

    @contextlib.contextmanager
    def recording_all(self) -> Iterator[None]:
        """For running a function again after the failure, to see its ops. No optimizer takes a step."""
        self.recorder.pace.new_step(records_all=True)
        self.training.spares_weights = True
        try:
            with self.recorder.switched(True):
                yield
        finally:
            self.training.spares_weights = False
