"""Saves the generators' states as a run starts, so that a later run repeats it without a reseed."""

from __future__ import annotations

import contextlib
import json
import os
import random
from typing import Any, Callable

from ..imports import when_imported
from . import writes


def remember(folder: str, repeat: bool) -> None:
    def keep(name: str, get: Callable[[], Any], put: Callable[[Any], None]) -> None:
        path = os.path.join(folder, name + ".rng")
        # On a full disk the run cannot be repeated, but it must still run.
        with contextlib.suppress(OSError, ValueError), writes.uncounted():
            if repeat and os.path.exists(path):
                with open(path) as file:
                    put(json.load(file))
            else:
                with open(path, "w") as file:
                    json.dump(get(), file, default=lambda array: array.tolist())

    def keep_torch(torch: Any) -> None:
        def put(state: Any) -> None:
            torch.manual_seed(state[0])  # for the devices, which start from the same seed
            torch.set_rng_state(torch.tensor(state[1], dtype=torch.uint8))

        if hasattr(torch, "get_rng_state"):
            keep("torch", lambda: (torch.initial_seed(), torch.get_rng_state()), put)

    keep("random", random.getstate, lambda state: random.setstate((state[0], tuple(state[1]), state[2])))
    when_imported(
        "numpy.random", lambda it: keep("numpy", it.get_state, lambda state: it.set_state(tuple(state)))
    )
    when_imported("torch", keep_torch)
