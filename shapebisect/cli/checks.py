"""The flags that make a failure of a suspicion or a warning, which `reduce` and `ci` share."""

from typing import Annotated

from typer import Option

FailOn = Annotated[
    list[str] | None,
    Option(metavar="CODE", help="Treat this suspicion, or all, as a failure. Repeatable."),
]
FailOnWarning = Annotated[
    list[str] | None,
    Option(metavar="REGEX", help="Treat a warning that matches as a failure. Repeatable."),
]
