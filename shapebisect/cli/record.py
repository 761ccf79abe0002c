"""`shapebisect record`."""

import os
import subprocess
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from shapebisect.cli.say import say
from shapebisect.model.errors import UserError


def record(
    script: Annotated[str, Argument(help="A script or console script.", show_default=False)],
    args: Annotated[
        list[str] | None, Argument(help="The script's own arguments, after --.", show_default=False)
    ] = None,
    module: Annotated[bool, Option("-m", help="SCRIPT names a module, as in python -m.")] = False,
    out: Annotated[Path | None, Option(metavar="DIR", help="The folder for capture files.")] = None,
    python: Annotated[str | None, Option(metavar="PATH", help="The interpreter that has torch.")] = None,
    no_nan: Annotated[bool, Option("--no-nan", help="A NaN loss or gradient is no failure.")] = False,
) -> None:
    """Run a program as usual and, if it fails, write a capture file to reduce anywhere."""
    from shapebisect.target.interpreter import find_python, probe_command
    from shapebisect.target.launch import find_launch

    launch = find_launch(script, args or (), find_python(python, say), module=module)
    if launch.kind not in ("script", "module"):
        raise UserError(f"{script} is not a script; in a notebook, use `with shapebisect.record():`")
    wanted = {f"--out={out}": out is not None, "--no-nan": no_nan, "-m": module}
    flags = [flag for flag, given in wanted.items() if given]
    command = probe_command(launch.python, "session.standalone", *flags, "--", launch.target, *launch.args)
    try:
        if os.name == "posix":  # it takes our place, so that signals and the exit status are its own
            os.execv(command[0], command)
        raise typer.Exit(subprocess.call(command))
    except OSError as error:
        raise UserError(f"cannot run {launch.python}: {error.strerror}") from None
