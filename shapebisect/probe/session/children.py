"""Carries the recording into child processes, whichever way they start."""

from __future__ import annotations

import os
from typing import Any, Callable

from ..imports import when_imported
from ..places import PROBE_FOLDER
from ..protocol import Plan

RELAYS = ("multiprocessing.", "concurrent.futures.", "torch.multiprocessing.", "torch.utils.data.")
"""Modules that catch an exception in a child in order to hand it to the parent."""


class _Ignition:
    """Starts the probe when a spawned child unpickles it, before the child imports the script."""

    def __init__(self, plan: Plan) -> None:
        self.plan = plan

    def __reduce__(self) -> Any:
        boot = os.path.join(PROBE_FOLDER, "boot.py")
        start = f"__import__('runpy').run_path({boot!r})['load']('session').start_child(plan)"
        return eval, (start, {"plan": self.plan.to_json()})


def follow(plan: Plan, forked: Callable[[], None], recording: Callable[[], bool]) -> None:
    def patch(spawn: Any) -> None:
        prepare = spawn.get_preparation_data

        def preparation(name: str) -> Any:
            return {**prepare(name), "shapebisect": _Ignition(plan)} if recording() else prepare(name)

        spawn.get_preparation_data = preparation

    when_imported("multiprocessing.spawn", patch)
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=forked)
