"""`shapebisect versions`."""

import signal
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from shapebisect.model.errors import ExitCode, UserError

if TYPE_CHECKING:
    from shapebisect.versions.subject import Subject
    from shapebisect.versions.survey import Survey

NO_ANSWER = 1

Timeout = Annotated[
    float | None,
    typer.Option(
        metavar="SECONDS", min=0.1, help="The longest that a run may take. Default: 300; 60 for a hang."
    ),
]


def versions(
    repro: Annotated[Path, typer.Argument(help="A result folder, or a standalone script.")],
    python: Annotated[
        list[str] | None, typer.Option(metavar="PATH", help="An interpreter to try. May be repeated.")
    ] = None,
    torch: Annotated[
        list[str] | None,
        typer.Option(metavar="VERSION", help="A release to install and try, or 'latest'. May be repeated."),
    ] = None,
    bisect: Annotated[
        tuple[str, str] | None,
        typer.Option(metavar="GOOD BAD", help="Find the release between these at which it changed."),
    ] = None,
    cpu: Annotated[
        bool, typer.Option("--cpu", help="Install the small CPU builds, from PyTorch's index.")
    ] = False,
    extras: Annotated[
        list[str] | None,
        typer.Option(
            "--with", metavar="PACKAGE", help="Another package that the repro needs. May be repeated."
        ),
    ] = None,
    timeout: Timeout = None,
) -> None:
    """Run a repro on other releases of torch, and find where it changed."""
    from shapebisect.target.interpreter import find_python
    from shapebisect.versions.subject import load_subject
    from shapebisect.versions.survey import NoAnswer, Survey, check_requests

    subject = load_subject(repro)
    if not (python or torch or bisect):
        raise UserError("name what to try: --torch latest, --python PATH or --bisect GOOD BAD")
    check_requests([*(torch or ()), *(bisect or ())], extras or ())
    interpreters = [find_python(named) for named in dict.fromkeys(python or ())]
    survey = Survey(subject, timeout or subject.default_timeout, cpu, extras or (), _tell)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        for interpreter in interpreters:
            survey.try_python(interpreter)
        for release in torch or ():
            survey.try_torch(release)
        if bisect:
            survey.bisect(*bisect)
    except NoAnswer as reason:
        _tell(f"shapebisect: {reason}")
        raise typer.Exit(NO_ANSWER) from None
    except KeyboardInterrupt:
        raise typer.Exit(ExitCode.INTERRUPTED) from None
    finally:
        if survey.rows:
            _show(survey, subject)
    if all(row.outcome is None for row in survey.rows):
        raise typer.Exit(NO_ANSWER)


def _tell(text: str) -> None:
    from shapebisect.report.markdown import one_line
    from shapebisect.report.secrets import without_secrets

    print(one_line(without_secrets(text)), file=sys.stderr)


def _show(survey: "Survey", subject: "Subject") -> None:
    from shapebisect.versions.rows import Verdict
    from shapebisect.versions.table import add_to_issue, terminal_table

    rows, failure = survey.rows, survey.failure
    print(terminal_table(rows, failure))
    same = [row for row in rows if row.verdict(failure) is Verdict.SAME]
    if same and subject.failure is None:
        print(f"\nThe failure: {same[0].detail}")
    if survey.change:
        print(f"\n{survey.change}")
    sys.stdout.flush()
    if any(row.detail.startswith("ModuleNotFoundError") for row in rows):
        _tell("A module is missing. --with PACKAGE adds one to the environments that --torch builds.")
    if subject.issue:
        add_to_issue(subject.issue, rows, failure, survey.change)
        _tell(f"Added the table to {subject.issue}")
