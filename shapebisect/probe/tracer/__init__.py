"""Records the user's tensor ops. Needs torch 2.1 or later."""

from __future__ import annotations

import sys
import threading
from types import FrameType
from typing import Any

import torch

from ..protocol import Rerun
from .closeup import CloseUp
from .compare import Comparison
from .layers import Layers
from .loaders import Loaders
from .patches import Patches
from .postmortem import PostMortem, op_frames
from .recorder import Recorder, pop_mode, push_mode
from .training import Training
from .wrappers import Wrappers

ONE_OP = {
    "torch": ("from_numpy",),
    "torch.testing": ("assert_close",),
    "torch.nn.utils": ("clip_grad_norm_", "clip_grad_value_"),
    "torch.nn.utils.rnn": ("pack_padded_sequence", "pad_packed_sequence", "pad_sequence", "pack_sequence"),
    "torch.autograd.forward_ad": ("make_dual", "unpack_dual"),
}
"""Functions that the mode does not see, or sees only in pieces that no user wrote."""


class Tracer:
    def __init__(self, session: Any) -> None:
        self.session = session
        plan = session.plan
        self._rerun = rerun = plan.rerun or Rerun()
        self.recorder = recorder = Recorder(session.places.sites, rerun.window)
        self.patches = patches = Patches(recorder)
        self.layers = Layers(recorder, patches, session.places)
        self.training = Training(recorder, patches, session, self._new_step)
        self.loaders = Loaders(recorder, patches, session)
        self.wrappers = Wrappers(recorder, patches, self.layers, self.training)
        for module, names in ONE_OP.items():
            for name in names:
                patches.as_op(sys.modules[module], name, f"{module}.{name}")
        patches.replace(torch.utils, "swap_tensors", self._swapping)
        patches.replace(threading.Thread, "_bootstrap_inner", self._threading)
        self.closeup = CloseUp(recorder, self.training, rerun.seek_nan) if rerun.focus else None
        self.comparison = Comparison(recorder, session) if plan.compare else None
        self.training.watcher = self.closeup or self.comparison or self.training.watcher
        self._new_step()
        push_mode(recorder.mode)

    def _new_step(self) -> None:
        recorder, plan = self.recorder, self.session.plan
        if self.closeup is not None:
            # The first step too: it is where the data is prepared.
            close = recorder.step == 1 or recorder.step >= self._rerun.focus - 1
            self.closeup.new_step(close)
            recorder.inspector = self.closeup if close else None
            recorder.doze(not close and (recorder.dozing or recorder.may_doze()))
        elif self.comparison is not None and recorder.step <= plan.compare and self.comparison.active:
            recorder.inspector = self.comparison
        else:
            if self.comparison is not None:
                self.comparison.active, recorder.inspector = False, None
            recorder.doze(not self._rerun.window and (recorder.dozing or recorder.may_doze()))

    def _swapping(self, swap: Any) -> Any:
        def swapping(first: Any, second: Any) -> None:
            # It refuses a tensor that has a weak reference.
            self.recorder.tensors.release(first)
            self.recorder.tensors.release(second)
            with self.recorder.switched(False):
                swap(first, second)

        return swapping

    def _threading(self, run: Any) -> Any:
        def running(thread: Any) -> None:
            with self.recorder.switched(not self.session.ended):  # the mode is per thread
                run(thread)

        return running

    def switch(self, on: bool) -> None:
        if on != self.recorder.is_on():
            push_mode(self.recorder.mode) if on else pop_mode()

    def is_running_op(self, frame: FrameType | None) -> bool:
        while frame is not None and frame.f_code is not Recorder.run.__code__:
            frame = frame.f_back
        return frame is not None

    def saw_raise(self, frames: list[tuple[FrameType, int]]) -> bool:
        return bool(op_frames(frames))

    def conclude(
        self, failure: dict[str, Any], frames: Any, error: BaseException | None, facts: dict[str, Any]
    ) -> tuple[dict[str, Any], list[bytes]]:
        """The trace of a failure. Completes `failure` with its kind, phase and step."""
        self.recorder.inspector = None
        with self.recorder.switched(False):
            return PostMortem(self, failure, frames, error, facts).trace()
