"""A change to the user's own text, and the trail of facts that led to it."""

from dataclasses import dataclass
from typing import Literal

from shapebisect.model.failure import Place
from shapebisect.model.value import Shape

Evidence = Literal["proved", "replayed", "observed", "guessed"]
STRONGEST_FIRST: tuple[Evidence, ...] = ("proved", "replayed", "observed", "guessed")


@dataclass(frozen=True)
class Edit:
    """Whole lines of one file or cell, and what they become. Only a bare newline divides lines."""

    place: Place
    """The line on which the change lies."""
    first_line: int
    before: str
    after: str
    meaning: str = ""
    """What it would mean for the model, as a phrase: "`fc` takes 400 features"."""
    standing: int = 0
    """Edits of one diagnosis with the same standing are not told apart by any evidence."""


@dataclass(frozen=True)
class TrailStep:
    """One fact on the way to a conflict: a tensor, a layer or a number, and the line that made it."""

    name: str
    fact: str
    """As the screen shows it: `(32, 48)`, `Linear(96, 10)`, `float64`, `None`."""
    place: Place | None
    shape: Shape | None = None
    dtype: str = ""
    slip: str = ""
    """What is wrong here, on the one step that is marked."""


@dataclass(frozen=True)
class Trail:
    """The two facts that the failing op could not square, each from its origin to that op."""

    given: tuple[TrailStep, ...] = ()
    against: tuple[TrailStep, ...] = ()
    """Empty if the op objects to one fact alone."""
