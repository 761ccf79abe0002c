"""What a diagnosis says, and how one is registered."""

import importlib
import inspect
import pkgutil
import re
import textwrap
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

from shapebisect.explain.case import Case
from shapebisect.model.edit import Edit, Evidence, Trail
from shapebisect.model.failure import Place
from shapebisect.model.report import Blame, Variant


class Mention(NamedTuple):
    """A further line that belongs to a diagnosis. One without a place is left out."""

    at: Place | None
    says: str


@dataclass(frozen=True)
class Diagnosis:
    """One account of a failure: the line to change, whose bug it is, and what shows that."""

    at: Place | None
    says: str
    blame: Blame
    evidence: Evidence = "observed"
    also: tuple[Mention, ...] = ()
    edit: Edit | None = None
    """Under a library's blame it is a workaround."""
    trail: Trail | None = None
    passing: Variant | None = None
    findings: tuple[str, ...] = ()
    code: str = ""
    """Filled in from `@cause`."""


Finder = Callable[[Case], Iterator[Diagnosis]]
Turn = Literal["decisive", "specific", "conflict", "fallback", "last resort"]
TURNS: tuple[Turn, ...] = ("decisive", "specific", "conflict", "fallback", "last resort")
"""The causes of one turn are asked only if none of an earlier turn has a diagnosis.

A decisive one stands alone, since the op that was running is only a bystander.
"""


class Documented:
    """Its finder's docstring is its documentation, and holds the programs that test it."""

    code: str
    find: Callable[..., object]

    @property
    def summary(self) -> str:
        return " ".join(self._sections()[0].split())

    @property
    def example(self) -> str:
        return self._sections()[1]

    @property
    def silent_on(self) -> str:
        return self._sections()[2]

    def _sections(self) -> list[str]:
        parts = re.split(r"^(?:Example|Silent on):\n", inspect.getdoc(self.find) or "", flags=re.M)
        return [textwrap.dedent(part).strip() for part in (*parts, "", "")]


@dataclass(frozen=True)
class Cause(Documented):
    """A kind of failure."""

    code: str
    find: Finder
    turn: Turn = "specific"

    def diagnose(self, case: Case) -> Iterator[Diagnosis]:
        return (replace(diagnosis, code=self.code) for diagnosis in self.find(case))


_CAUSES: dict[str, Cause] = {}


def cause(code: str, *, turn: Turn = "specific") -> Callable[[Finder], Finder]:
    """Registers a finder, which yields its diagnoses from the likeliest down. A code never changes."""

    def register(find: Finder) -> Finder:
        _CAUSES[code] = Cause(code, find, turn)
        return find

    return register


def all_causes() -> list[Cause]:
    """One from each file of `causes/`, in the order of their codes."""
    package = importlib.import_module("shapebisect.explain.causes")
    for module in pkgutil.iter_modules(package.__path__):
        importlib.import_module(f"{package.__name__}.{module.name}")
    return [_CAUSES[code] for code in sorted(_CAUSES)]
