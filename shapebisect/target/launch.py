"""Works out what the user named, and refuses what cannot run."""

import os
import shutil
from collections.abc import Sequence
from pathlib import Path

from shapebisect.model.errors import UserError
from shapebisect.model.launch import Launch
from shapebisect.target.capture_file import is_capture
from shapebisect.target.pasted import is_session


def find_launch(target: str, args: Sequence[str], python: Path, *, module: bool = False) -> Launch:
    cwd = Path.cwd()
    if module:
        return Launch("module", target, tuple(args), python, cwd)
    path = Path(target)
    if not path.exists() and os.sep not in target:
        beside = os.pathsep.join([str(python.parent), os.environ.get("PATH", "")])
        path = Path(shutil.which(target, path=beside) or target)  # a console script
    if path.is_dir():
        raise UserError(f"{target} is a folder: name a script, or a module with -m")
    try:
        if is_capture(path):
            return Launch("capture", str(path), (), python, cwd)
        if path.suffix != ".ipynb" and not is_session(path):
            return Launch("script", str(path) if path != Path(target) else target, tuple(args), python, cwd)
    except OSError as error:
        raise UserError(f"cannot read {target}: {error.strerror}") from None
    if args:
        raise UserError(f"{target} is run cell by cell, and takes no arguments")
    from shapebisect.target.notebook import check_notebook

    launch = Launch("notebook" if path.suffix == ".ipynb" else "session", target, (), python, cwd)
    check_notebook(launch)
    return launch
