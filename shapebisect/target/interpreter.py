"""Finds the user's interpreter, and the probe that runs in it."""

import functools
import os
import re
import shlex
import shutil
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

from shapebisect.model.errors import UserError

PROBE = Path(__file__).parent.parent / "probe"
START_SECONDS = 120
# Valid in any Python, so that one which is too old can say so.
_QUESTION = """import sys
found = sys.version_info >= (3, 7) and __import__("importlib.util").util.find_spec("torch")
print("shapebisect-answer %s %s" % (sys.version_info >= (3, 7), bool(found)))"""


def find_python(named: str | Path | None, say: Callable[[str], None] = lambda _: None) -> Path:
    """The interpreter that was named, else the active environment's, else the first one near that has torch.

    A choice that the user could not take for granted is told to `say`.
    """
    if named is not None:
        found = shutil.which(os.path.expanduser(named))
        if found is None:
            raise UserError(f"--python {named}: there is no such program")
        # Not resolved: a virtual environment's interpreter is a link, and works only by that name.
        return Path(found).absolute()
    for variable in ("VIRTUAL_ENV", "CONDA_PREFIX"):
        if os.environ.get(variable) and (active := _python_in(Path(os.environ[variable]))):
            return active
    own = Path(sys.executable)
    project = next(filter(None, (_python_in(folder / ".venv") for folder in _up_to_project_root())), None)
    if project is not None and project.parent == own.parent:
        return own
    # A torch on PYTHONPATH is there for every interpreter, so it speaks for none.
    if project is not None and not _problem_with(project, "-E"):
        say(f"Using {project}, the project's environment.")
        return project
    on_path = Path(shutil.which("python") or shutil.which("python3") or own).absolute()
    if on_path.parent != own.parent and not _problem_with(on_path, "-E"):
        say(f"Using {on_path}, the Python on the path.")
        return on_path
    if project is not None:
        say(f"Using {own}, shapebisect's own, since {_problem_with(project, '-E')}.")
    return own


def _python_in(environment: Path) -> Path | None:
    places = (environment / inside for inside in ("bin/python", "Scripts/python.exe", "python.exe"))
    return next(filter(os.path.isfile, places), None)


def _up_to_project_root() -> list[Path]:
    """Outside a project only the working directory counts: a `.venv` above it may be anyone's."""
    folders = [Path.cwd(), *Path.cwd().parents]
    for depth, folder in enumerate(folders):
        if any(os.path.exists(folder / mark) for mark in (".git", "pyproject.toml")):
            return folders[: depth + 1]
    return folders[:1]


def check_python(python: Path) -> None:
    if problem := _problem_with(python):
        remedy = ": install it there, or name another with --python" if problem.endswith("torch") else ""
        raise UserError(problem + remedy)


@functools.cache
def _problem_with(python: Path, *flags: str) -> str:
    try:
        command = [str(python), *flags, "-c", _QUESTION]
        run = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=START_SECONDS)
    except OSError as error:
        return f"cannot run {python}: {error.strerror}"
    except subprocess.TimeoutExpired:
        return f"{python} did not answer as Python within {START_SECONDS} s"
    answer = re.search(rb"shapebisect-answer (True|False) (True|False)", run.stdout)
    if answer is None:
        words = run.stderr.decode(errors="replace").strip().splitlines()
        said = words[-1][:200] if words else f"exit status {run.returncode}"
        return f"{python} does not run as Python ({said})"
    if answer[1] == b"False":
        return f"{python} is older than Python 3.7"
    return f"{python} has no torch" if answer[2] == b"False" else ""


def install_command(python: Path, *requirements: str) -> str:
    command = [str(python), "-m", "pip", "install", *requirements]
    return subprocess.list2cmdline(command) if os.name == "nt" else shlex.join(command)


def install_extra(extra: str) -> str:
    """The command that adds an extra. It names the packages, since an index's `shapebisect` is not ours."""
    import importlib.metadata

    required = importlib.metadata.requires("shapebisect") or []
    packages = [each.partition(";")[0].strip() for each in required if re.search(f"extra == .{extra}.", each)]
    return install_command(Path(sys.executable), *packages)


def probe_command(python: Path, module: str, *args: str | Path) -> list[str]:
    """The command that calls `main(args)` of one of the probe's modules."""
    return [str(python), str(PROBE / "boot.py"), module, *map(str, args)]
