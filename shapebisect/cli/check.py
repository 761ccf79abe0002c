"""`shapebisect check`. git takes any exit code but 0 and 125 for a bad commit, so no mistake may give one."""

import traceback
from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from shapebisect.cli.say import say
from shapebisect.cli.versions import Timeout
from shapebisect.model.errors import ExitCode, UserError

GOOD, BAD, SKIP = 0, 1, 125


class SkipOnBadUsage(TyperCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        try:
            return super().parse_args(ctx, args)
        except Exception as error:
            # By its code, since some releases of typer have their own copy of click's classes.
            if getattr(error, "exit_code", None) == ExitCode.BAD_INPUT:
                vars(error)["exit_code"] = SKIP
            raise


def check(
    result: Annotated[Path, typer.Argument(help="A result folder of `shapebisect reduce`.")],
    python: Annotated[
        str | None,
        typer.Option(metavar="PATH", help="The interpreter to run it in. Default: the active one."),
    ] = None,
    timeout: Timeout = None,
) -> None:
    """Run a repro again, for `git bisect run`: exit 0 if it passes, 1 on the same failure, else 125."""
    from shapebisect.target.interpreter import find_python
    from shapebisect.target.run.fresh import run_fresh
    from shapebisect.versions.rows import Row, Verdict
    from shapebisect.versions.subject import load_subject

    try:
        subject = load_subject(result)
        if subject.failure is None:
            raise UserError(f"{result} is not a result folder, so the failure to look for is not known")
        outcome = run_fresh(find_python(python, say), subject.program, timeout or subject.default_timeout)
        row = Row("", "", outcome)
        verdict = row.verdict(subject.failure)
    except (UserError, OSError) as error:
        say(str(error))
        raise typer.Exit(SKIP) from None
    except Exception:  # a fault of ours says nothing of the commit either
        traceback.print_exc()
        raise typer.Exit(SKIP) from None
    print(": ".join(filter(None, [verdict.value, row.detail])))
    raise typer.Exit({Verdict.PASSES: GOOD, Verdict.SAME: BAD}.get(verdict, SKIP))
