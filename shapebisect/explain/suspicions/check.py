"""What a check yields, and how one is registered."""

import importlib
import pkgutil
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from shapebisect.explain.diagnosis import Documented
from shapebisect.explain.suspicions.run import Run
from shapebisect.model.edit import Edit
from shapebisect.model.failure import Place
from shapebisect.model.graph import Op
from shapebisect.model.report import Line
from shapebisect.model.suspicion import Demonstration, Suspicion


@dataclass(frozen=True)
class Sighting:
    op: Op
    says: str
    demonstrate: Callable[[], Demonstration] | None
    edit: Edit | None = None
    at: Place | None = None
    """The line to change, if that is not the op's own."""
    changes_results: bool = True


Finder = Callable[[Run], Iterator[Sighting]]


@dataclass(frozen=True)
class Check(Documented):
    code: str
    find: Finder

    def suspicions(self, run: Run) -> Iterator[Suspicion]:
        for sighting in self.find(run):
            if place := sighting.at or sighting.op.place:
                line = Line(place, sighting.says, self.code, "observed", sighting.edit)
                yield Suspicion(line, sighting.op.step, sighting.demonstrate, sighting.changes_results)


_CHECKS: dict[str, Check] = {}


def check(code: str) -> Callable[[Finder], Finder]:
    """Registers a finder. Its docstring is laid out like that of a cause, and a code never changes."""

    def register(find: Finder) -> Finder:
        _CHECKS[code] = Check(code, find)
        return find

    return register


def all_checks() -> list[Check]:
    package = importlib.import_module("shapebisect.explain.suspicions.checks")
    for module in pkgutil.iter_modules(package.__path__):
        importlib.import_module(f"{package.__name__}.{module.name}")
    return [_CHECKS[code] for code in sorted(_CHECKS)]
