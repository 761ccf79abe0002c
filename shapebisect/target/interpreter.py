"""Finds the user's interpreter, and the probe that runs in it."""

import os
import shutil
import sys
from pathlib import Path

from shapebisect.model.errors import UserError

PROBE = Path(__file__).parent.parent / "probe"


def find_python(named: str | Path | None) -> Path:
    """The interpreter that was named, else the active environment's, else the tool's own."""
    if named is not None:
        found = shutil.which(os.path.expanduser(named))
        if found is None:
            raise UserError(f"--python {named}: there is no such program")
        # Not resolved: a virtual environment's interpreter is a link, and works only by that name.
        return Path(found).absolute()
    for variable in ("VIRTUAL_ENV", "CONDA_PREFIX"):
        for inside in ("bin/python", "Scripts/python.exe", "python.exe"):
            if os.environ.get(variable) and Path(os.environ[variable], inside).is_file():
                return Path(os.environ[variable], inside)
    return Path(sys.executable)


def probe_command(python: Path, module: str, *args: str | Path) -> list[str]:
    """The command that calls `main(args)` of one of the probe's modules."""
    return [str(python), str(PROBE / "boot.py"), module, *map(str, args)]
