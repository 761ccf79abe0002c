"""`shapebisect ci`."""

from typing import Annotated

import typer

from shapebisect.cli.checks import FailOn, FailOnWarning


def ci(
    paths: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[PATH]...", help="Folders to search for notebooks, and notebooks or scripts. Default: ."
        ),
    ] = None,
    exclude: Annotated[
        list[str] | None, typer.Option(metavar="GLOB", help="Leave out these files or folders. Repeatable.")
    ] = None,
    shard: Annotated[
        str | None, typer.Option(metavar="I/N", help="Run the I-th of N shares, from 1.")
    ] = None,
    jobs: Annotated[int | None, typer.Option(metavar="N", help="Files to run at once. Default: 1.")] = None,
    timeout: Annotated[
        float | None,
        typer.Option(
            metavar="SECONDS", help="Call it a hang when no tensor op ends for this long. Default: 600."
        ),
    ] = None,
    budget: Annotated[
        float | None, typer.Option(metavar="SECONDS", help="Time to spend on reducing each failure.")
    ] = None,
    python: Annotated[
        str | None, typer.Option(metavar="PATH", help="The interpreter to run in. Default: the active one.")
    ] = None,
    out: Annotated[
        str | None,
        typer.Option(metavar="DIR", help="Gets a folder for each failure. Default: shapebisect-out."),
    ] = None,
    junit: Annotated[str | None, typer.Option(metavar="FILE", help="Also write JUnit XML.")] = None,
    fix: Annotated[
        bool, typer.Option("--fix", help="Prove an edit for each failure, and write fix.patch.")
    ] = False,
    fail_on: FailOn = None,
    fail_on_warning: FailOnWarning = None,
) -> None:
    """Run notebooks as a CI job, and reduce those that fail. Exits 1 if any did."""
    from shapebisect.ci.job import run_job
    from shapebisect.ci.settings import read_settings

    flags = {
        "paths": paths,
        "exclude": exclude,
        "shard": shard,
        "jobs": jobs,
        "timeout": timeout,
        "budget": budget,
        "python": python,
        "out": out,
        "junit": junit,
        "fix": fix or None,
        "fail-on": fail_on,
        "fail-on-warning": fail_on_warning,
    }
    raise typer.Exit(run_job(read_settings(flags)))
