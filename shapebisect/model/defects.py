"""A bug of ours in one stage, pass or rule costs the user only that part. In tests it is raised."""

import contextlib
import os
import traceback
from collections.abc import Iterator
from contextvars import ContextVar
from pathlib import Path

from shapebisect.model.errors import ExpectedError
from shapebisect.model.reasons import Defect

LOUD = "SHAPEBISECT_DEBUG"
"""With this variable set, nothing is contained."""

_defects: ContextVar[list[Defect]] = ContextVar("defects")


@contextlib.contextmanager
def collected() -> Iterator[list[Defect]]:
    """Gives the list to which each defect that is contained within this block is added."""
    token = _defects.set([])
    try:
        yield _defects.get()
    finally:
        _defects.reset(token)


@contextlib.contextmanager
def contained(doing: str) -> Iterator[None]:
    """`doing` completes "shapebisect itself failed while ..."."""
    try:
        yield
    except ExpectedError:
        raise
    except Exception as error:
        defects = _defects.get(None)
        if defects is None or os.environ.get(LOUD):
            raise
        frame = traceback.extract_tb(error.__traceback__)[-1]
        defects.append(Defect(doing, f"{type(error).__name__} at {Path(frame.filename).name}:{frame.lineno}"))
