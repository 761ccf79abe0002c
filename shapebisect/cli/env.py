"""`shapebisect env`."""

from enum import Enum
from typing import Annotated

import typer

from shapebisect.cli.say import say


class Format(str, Enum):
    text = "text"
    markdown = "markdown"
    json = "json"


def env(
    python: Annotated[
        str | None, typer.Option(metavar="PATH", help="The interpreter to describe. Default: the active one.")
    ] = None,
    form: Annotated[Format, typer.Option("--format", help="How to print it.")] = Format.text,
) -> None:
    """Print the environment for a bug report, even when torch is broken."""
    from shapebisect.model.errors import UserError
    from shapebisect.report.environment import environment_json, environment_markdown, environment_text
    from shapebisect.report.markdown import one_line
    from shapebisect.report.redact import Redactor
    from shapebisect.target.environment import start_environment
    from shapebisect.target.interpreter import find_python

    interpreter = find_python(python, say)
    environment = start_environment(interpreter).wait()
    if environment.system.python is None:
        raise UserError(
            one_line(f"{interpreter} is no working Python 3.7 or later: {environment.problems[0]}")
        )
    render = {
        Format.text: environment_text,
        Format.markdown: environment_markdown,
        Format.json: environment_json,
    }
    print(render[form](environment, Redactor()))
