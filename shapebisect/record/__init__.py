"""Recording from inside the user's own process, for a capture to be reduced elsewhere."""

import os
from contextlib import AbstractContextManager


def record(out: "str | os.PathLike[str] | None" = None, *, nan: bool = True) -> AbstractContextManager[None]:
    """Write a capture file if the code in this `with` block fails. The failure goes on as usual.

    `out` is the folder for it, by default `shapebisect-out`. With `nan=False`, a NaN is no failure.
    """
    from shapebisect.probe.session.standalone import recording

    return recording(None if out is None else os.fspath(out), nan)
