"""What came of each notebook or script in a CI job."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from shapebisect.model.edit import Trail
from shapebisect.model.report import Line

Verdict = Literal["passed", "failed", "error", "unfinished"]
_COUNTED_AS: dict[Verdict, str] = {
    "failed": "failed",
    "error": "could not run",
    "unfinished": "unfinished",
    "passed": "passed",
}


@dataclass(frozen=True)
class Result:
    name: str
    """The file's path from the working directory."""
    verdict: Verdict = "unfinished"
    """`error` means that the file could not be run at all."""
    seconds: float = 0.0
    error: str = ""
    """The exception's class name, or the signal's."""
    headline: str = ""
    explanation: tuple[str, ...] = ()
    lines: tuple[Line, ...] = ()
    repro: str = ""
    folder: str = ""
    output: str = ""
    """The end of what the run printed."""
    trail: Trail | None = None
    suspicions: tuple[Line, ...] = ()

    def line_names(self) -> list[str]:
        """Each line to look at. A cell's number alone means a cell of this notebook."""
        return [
            f"{place.file} {place}" if place.cell and place.file != self.name else str(place)
            for place in (line.place for line in self.lines)
        ]

    def other_suspicions(self) -> list[Line]:
        """Those that are not already the failure's explanation."""
        return [line for line in self.suspicions if line not in self.lines]

    def account(self) -> list[str]:
        """The failure, the lines to look at and the explanation, a line each."""
        places = [f"{name}  {line.why}" for name, line in zip(self.line_names(), self.lines, strict=True)]
        return [self.headline, *places, *self.explanation]


def tally(results: Iterable[Result]) -> str:
    counts = Counter(result.verdict for result in results)
    return (
        ", ".join(f"{counts[key]} {word}" for key, word in _COUNTED_AS.items() if counts[key]) or "none ran"
    )
