"""Takes requests as lines of JSON on stdin, and answers on stdout. It ends when stdin does."""

from __future__ import annotations

import contextlib
import gc
import json
import os
import sys
from typing import Any


def main(args: list[str]) -> None:
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    nowhere = os.open(os.devnull, os.O_RDWR)
    for descriptor in (0, 1, 2):
        os.dup2(nowhere, descriptor)

    def reply(**message: Any) -> None:
        # A wrapper script or a sitecustomize may have printed half a line before us.
        replies.write(b"\n" + json.dumps({"shapebisect": message}).encode() + b"\n")
        replies.flush()

    gc.disable()  # Imports make no garbage worth the search.
    try:
        from .forks import Forks
        from .preload import preload
        from .reuse import Reuse
    except Exception as error:
        reply(broken=f"{type(error).__name__}: {error}")
        return
    gc.freeze()
    gc.enable()
    sys.dont_write_bytecode = True

    runner = Forks(requests.fileno(), replies.fileno()) if args[0] == "fork" else Reuse()
    with contextlib.suppress(BrokenPipeError, SystemExit):
        for line in requests:
            request = json.loads(line)
            preload(request["preload"])
            if request["jobs"]:
                reply(started=True)
                codes = runner.run(request["jobs"])
                reply(codes=codes, spoiled=getattr(runner, "spoiled", False))
    os._exit(0)
