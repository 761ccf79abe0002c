"""Works out what the user named, and refuses what cannot run."""

import os
import re
import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path

from shapebisect.model.errors import UserError
from shapebisect.model.launch import Launch
from shapebisect.target.capture_file import is_capture
from shapebisect.target.notebook.pasted import is_session

START_SECONDS = 120
# Valid in any Python, so that one which is too old can say so.
_QUESTION = """import sys
found = sys.version_info >= (3, 7) and __import__("importlib.util").util.find_spec("torch")
print("shapebisect-answer %s %s" % (sys.version_info >= (3, 7), bool(found)))"""


def find_launch(target: str, args: Sequence[str], python: Path, *, module: bool = False) -> Launch:
    launch = _launch(target, args, python, module)
    _check_python(python)
    return launch


def _check_python(python: Path) -> None:
    try:
        command = [str(python), "-c", _QUESTION]
        run = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=START_SECONDS)
    except OSError as error:
        raise UserError(f"cannot run {python}: {error.strerror}") from None
    except subprocess.TimeoutExpired:
        raise UserError(f"{python} did not answer as Python within {START_SECONDS} s") from None
    answer = re.search(rb"shapebisect-answer (True|False) (True|False)", run.stdout)
    if answer is None:
        words = run.stderr.decode(errors="replace").strip().splitlines()
        said = words[-1][:200] if words else f"exit status {run.returncode}"
        raise UserError(f"{python} does not run as Python ({said})")
    if answer[1] == b"False":
        raise UserError(f"{python} is older than Python 3.7")
    if answer[2] == b"False":
        raise UserError(f"{python} has no torch: install it there, or name another with --python")


def _launch(target: str, args: Sequence[str], python: Path, module: bool) -> Launch:
    cwd = Path.cwd()
    if module:
        return Launch("module", target, tuple(args), python, cwd)
    path = Path(target)
    if not path.exists() and os.sep not in target:
        beside = os.pathsep.join([str(python.parent), os.environ.get("PATH", "")])
        path = Path(shutil.which(target, path=beside) or target)  # a console script
    if path.is_dir():
        raise UserError(f"{target} is a folder: name a script, or a module with -m")
    if path.exists() and not path.is_file():
        raise UserError(f"{target} is not a regular file")
    try:
        if is_capture(path):
            if args:
                raise UserError(f"{target} is a capture, and takes no arguments")
            return Launch("capture", str(path), (), python, cwd)
        if path.suffix != ".ipynb" and not is_session(path):
            return Launch("script", str(path) if path != Path(target) else target, tuple(args), python, cwd)
    except OSError as error:
        raise UserError(f"cannot read {target}: {error.strerror}") from None
    if args:
        raise UserError(f"{target} is run cell by cell, and takes no arguments")
    from shapebisect.target.notebook.reading import check_notebook

    launch = Launch("notebook" if path.suffix == ".ipynb" else "session", target, (), python, cwd)
    check_notebook(launch)
    return launch
