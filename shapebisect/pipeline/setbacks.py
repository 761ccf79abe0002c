"""A bug of ours in one stage must not cost the user what the other stages found."""

import contextlib
import os
import traceback
from collections.abc import Iterator
from pathlib import Path

from shapebisect.model.errors import UserError
from shapebisect.pipeline.job import Job
from shapebisect.reduce.trials import OutOfTime


@contextlib.contextmanager
def surviving(job: Job, stage: str) -> Iterator[None]:
    try:
        yield
    except (UserError, OutOfTime):
        raise
    except Exception as error:
        if os.environ.get("SHAPEBISECT_DEBUG"):
            raise
        frame = traceback.extract_tb(error.__traceback__)[-1]
        where = f"{type(error).__name__} at {Path(frame.filename).name}:{frame.lineno}"
        job.remarks.append(
            f"shapebisect itself failed while {stage} ({where}), so this result is incomplete."
        )
