"""The commands. Each parses, calls and prints, and imports its machinery only when it runs."""

import sys

import typer

from shapebisect import __version__
from shapebisect.cli.check import SkipOnBadUsage, check
from shapebisect.cli.ci import ci
from shapebisect.cli.env import env
from shapebisect.cli.record import record
from shapebisect.cli.reduce import reduce
from shapebisect.cli.versions import versions
from shapebisect.model.errors import ExitCode, UserError

app = typer.Typer(
    help="Reduce a failing PyTorch script or notebook to a verified minimal repro, and explain it.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"shapebisect {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: bool = typer.Option(False, "--version", callback=_show_version, help="Show the version."),
) -> None:
    pass


app.command()(reduce)
app.command()(record)
app.command()(ci)
app.command()(env)
app.command()(versions)
app.command(cls=SkipOnBadUsage)(check)


def main() -> None:
    try:
        app(prog_name="shapebisect")
    except UserError as error:
        print(f"shapebisect: {error}", file=sys.stderr)
        sys.exit(ExitCode.BAD_INPUT)
