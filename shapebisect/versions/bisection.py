"""Finds the release at which a repro changed, stepping around those that give no answer."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from packaging.version import Version

from shapebisect.versions.rows import Verdict


@dataclass(frozen=True)
class Change:
    before: Version
    after: Version
    fixed: bool
    skipped: tuple[Version, ...]
    """The releases between the two, none of which passed or failed the same way."""

    def __str__(self) -> str:
        if self.fixed:
            sides = f"{self.before} fails, and {self.after} passes"
        else:
            sides = f"{self.before} passes, and {self.after} fails"
        what = "Fixed" if self.fixed else "A regression"
        if not self.skipped:
            return f"{what} in torch {self.after}: {sides}."
        unknown = ", ".join(map(str, self.skipped))
        return f"{what} after torch {self.before}, by {self.after}: {sides}; {unknown} gave no answer."


def bisect(releases: Sequence[Version], oldest: Verdict, judge: Callable[[Version], Verdict]) -> Change:
    """`releases` are in order. The first has the verdict `oldest`, and the last has the opposite one."""
    low, high = 0, len(releases) - 1
    skipped: set[int] = set()
    while untried := [index for index in range(low + 1, high) if index not in skipped]:
        middle = untried[len(untried) // 2]
        verdict = judge(releases[middle])
        if verdict not in (Verdict.SAME, Verdict.PASSES):
            skipped.add(middle)
        elif verdict is oldest:
            low = middle
        else:
            high = middle
    return Change(releases[low], releases[high], oldest is Verdict.SAME, tuple(releases[low + 1 : high]))
