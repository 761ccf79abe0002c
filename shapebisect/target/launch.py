"""Works out what the user named, and refuses what cannot run."""

import codecs
import os
import shutil
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from shapebisect.model.errors import UserError
from shapebisect.model.launch import Launch
from shapebisect.target.capture_file import is_capture
from shapebisect.target.interpreter import check_python
from shapebisect.target.notebook.pasted import is_paste, read_paste
from shapebisect.target.notebook.reading import check_notebook, is_notebook


def find_launch(
    target: str, args: Sequence[str], python: Path, *, module: bool = False, ranks: int = 0
) -> Launch:
    launch = replace(_launch(target, args, python, module), ranks=ranks)
    if ranks and launch.kind not in ("script", "module"):
        raise UserError(f"--nproc-per-node takes a script or a module, which {target} is not")
    check_python(python)
    return launch


def _launch(target: str, args: Sequence[str], python: Path, module: bool) -> Launch:
    cwd = Path.cwd()
    if module:
        return Launch("module", target, tuple(args), python, cwd)
    path = Path(target)
    if not path.exists() and os.sep not in target:
        beside = os.pathsep.join([str(python.parent), os.environ.get("PATH", "")])
        path = Path(shutil.which(target, path=beside) or target)  # a console script
    if path.is_dir() and not any(path.glob("*.capture")):
        raise UserError(f"{target} is a folder with no capture in it: name a script, or a module with -m")
    if path.exists() and not path.is_file() and not path.is_dir():
        raise UserError(f"{target} is not a regular file")
    try:
        if path.is_dir() or is_capture(path):
            if not all(it.endswith(".capture") or os.path.isdir(it) for it in args):
                raise UserError(f"{target} is a capture, and takes no arguments")
            return Launch("capture", str(path), (), python, cwd, more_captures=tuple(args))
        notebook = is_notebook(path)
        if not notebook and not is_paste(path):
            _check_encoding(path, target)
            return Launch("script", str(path) if path != Path(target) else target, tuple(args), python, cwd)
    except OSError as error:
        raise UserError(f"cannot read {target}: {error.strerror}") from None
    if args:
        raise UserError(f"{target} is run cell by cell, and takes no arguments")
    if notebook:
        launch = Launch("notebook", target, (), python, cwd)
    else:
        launch = Launch("session", target, (), python, cwd, shown_error=read_paste(path).shown)
    check_notebook(launch)
    return launch


def _check_encoding(path: Path, target: str) -> None:
    """Python would speak only of null bytes."""
    with path.open("rb") as file:
        if file.read(2) in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE):
            raise UserError(f"{target} is saved as UTF-16, which Python cannot run: save it as UTF-8")
