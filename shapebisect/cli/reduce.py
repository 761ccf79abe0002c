"""`shapebisect reduce`."""

import io
import os
import sys
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from shapebisect.cli.checks import FailOn, FailOnWarning
from shapebisect.cli.say import say
from shapebisect.cli.signals import interrupt_once
from shapebisect.model.errors import ExitCode, UserError

DEFAULT_BUDGET, DEFAULT_STEPS, MOST_DEFAULT_JOBS = 600.0, 3, 4


def reduce(
    script: Annotated[
        str,
        Argument(
            help="A script, notebook, console script, capture or folder of captures.", show_default=False
        ),
    ],
    args: Annotated[
        list[str] | None, Argument(help="The script's own arguments, after --.", show_default=False)
    ] = None,
    module: Annotated[bool, Option("-m", help="SCRIPT names a module, as in python -m.")] = False,
    out: Annotated[Path | None, Option(metavar="DIR", help="A new or empty folder for the result.")] = None,
    python: Annotated[str | None, Option(metavar="PATH", help="The interpreter that has torch.")] = None,
    budget: Annotated[
        float, Option(metavar="SECONDS", min=0, help="Stop reducing after this long.")
    ] = DEFAULT_BUDGET,
    jobs: Annotated[int | None, Option(metavar="N", min=1, help="Candidates to run side by side.")] = None,
    max_runs: Annotated[
        int | None, Option(metavar="N", min=1, help="Run the failing script up to N times without asking.")
    ] = None,
    attempts: Annotated[
        int, Option(metavar="N", min=1, help="Run a flaky script up to N times, until it fails.")
    ] = 1,
    timeout: Annotated[
        float | None, Option(metavar="SECONDS", min=0.1, help="Call it a hang when no op ends for this long.")
    ] = None,
    no_nan: Annotated[bool, Option("--no-nan", help="A NaN loss or gradient is no failure.")] = False,
    compare: Annotated[bool, Option("--compare", help="Check each op against a float64 reference.")] = False,
    steps: Annotated[
        int | None,
        Option(metavar="N", min=1, help=f"The steps that --compare checks (default {DEFAULT_STEPS})."),
    ] = None,
    source: Annotated[bool, Option("--source", help="Reduce the source, not the graph of ops.")] = False,
    fix: Annotated[bool, Option("--fix", help="Prove an edit on a copy, and write fix.patch.")] = False,
    own: Annotated[
        list[str] | None, Option(metavar="PACKAGE", help="Count an installed package as yours.")
    ] = None,
    fail_on: FailOn = None,
    fail_on_warning: FailOnWarning = None,
    nproc_per_node: Annotated[
        int | None, Option(metavar="N", min=1, help="Run the script under torchrun, with N ranks.")
    ] = None,
) -> None:
    """Run a failing program, and write a verified minimal repro with an explanation."""
    if steps is not None and not compare:
        raise UserError("--steps has a meaning only with --compare")
    interrupt_once()
    if isinstance(sys.stdout, io.TextIOWrapper):  # the user's names need not fit the terminal's encoding
        sys.stdout.reconfigure(errors="backslashreplace")
    from rich.console import Console

    from shapebisect import pipeline
    from shapebisect.ci.settings import read_checks
    from shapebisect.cli.progress import Progress
    from shapebisect.report import terminal
    from shapebisect.report.folder import DEFAULT_PARENT, ResultFolder
    from shapebisect.report.markdown import printable
    from shapebisect.target.interpreter import find_python
    from shapebisect.target.launch import find_launch

    launch = find_launch(
        script, args or (), find_python(python, say), module=module, ranks=nproc_per_node or 0
    )
    options = pipeline.Options(
        budget=budget,
        jobs=jobs or min(os.cpu_count() or 1, MOST_DEFAULT_JOBS),
        max_runs=max_runs,
        attempts=attempts,
        timeout=timeout,
        nan=not no_nan,
        compare_steps=(steps or DEFAULT_STEPS) if compare else 0,
        source=source,
        fix=fix,
        own=tuple(own or ()),
        checks=read_checks({"fail-on": fail_on, "fail-on-warning": fail_on_warning}),
    )
    name = script if module else Path(script).stem
    folder, progress = ResultFolder(out, "job" if name == DEFAULT_PARENT.name else name), Progress()
    try:
        result = pipeline.reduce(launch, options, folder, progress)
    except OSError as error:
        raise UserError(f"{error.filename or 'cannot go on'}: {error.strerror or error}") from None
    finally:
        progress.stage(None)
        folder.release()
    report = result.report
    try:
        if result.unsaved:
            if report.repro is not None:
                print(printable(report.repro.source), end="", flush=True)
                raise UserError(f"{result.unsaved}; the repro is printed instead")
            raise UserError(result.unsaved)
        if result.interrupted and report.failure is None and report.status != "passed":
            progress.say("Interrupted before the script failed, so there is nothing to reduce.")
        else:
            terminal.show(Console(highlight=False), report, folder.path, folder.names(), result.advice)
    except OSError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # or Python would try again as it exits
        where = result.unsaved or f"it is in {folder.path}"
        raise UserError(f"cannot print the result: {error.strerror}; {where}") from None
    if pipeline.can_fix(launch, result):
        wanted = progress.ask("Try the edit on a copy of your program?")
        if wanted is None:
            Console(highlight=False).print("To prove the edit on a copy of your program, add --fix.")
        elif wanted:
            try:
                report = pipeline.fix(launch, options, folder, progress, result)
            finally:
                progress.stage(None)
            terminal.show_fix(Console(highlight=False), report, folder.path)
    codes = {"passed": ExitCode.DID_NOT_FAIL, "unreduced": ExitCode.NO_REPRO}
    raise typer.Exit(
        ExitCode.INTERRUPTED if result.interrupted else codes.get(report.status, ExitCode.REDUCED)
    )
