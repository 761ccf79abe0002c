"""Tries the likeliest edits first, and follows on where one uncovers the next failure."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from shapebisect.explain import Case, diagnoses_of
from shapebisect.explain.rank import proposals_of
from shapebisect.fix.copies import Copies, Run
from shapebisect.fix.texts import Contents, DoesNotApply, edited
from shapebisect.fix.verdict import Verdict, verdict_on
from shapebisect.model.failure import Failure
from shapebisect.model.report import Line

MOST_EDITS, MOST_TRIED, MOST_FOLLOWED = 3, 8, 2


@dataclass(frozen=True)
class Attempt:
    lines: tuple[Line, ...]
    """Each has an edit."""
    contents: Contents
    run: Run
    verdict: Verdict

    @property
    def result(self) -> tuple[bytes, tuple[str, ...]]:
        """Equal for edits that come to the same."""
        return self.run.output, tuple(self.run.account.get("losses", ()))

    @property
    def idle_weights(self) -> int:
        return self.run.account.get("idle", 0)


@dataclass
class Attempts:
    copies: Copies
    unedited: Run
    failure: Failure
    made: list[Attempt] = field(default_factory=list)

    @property
    def proved(self) -> list[Attempt]:
        """One that leaves more weights without a gradient than another has cut off a part of the model."""
        found = [it for it in self.made if it.verdict.kind == "proved"]
        fewest = min((it.idle_weights for it in found), default=0)
        return [it for it in found if it.idle_weights == fewest]

    def search(self, proposals: Sequence[Line], after: tuple[Line, ...] = ()) -> None:
        """One edit that is proved is preferred to several."""
        first = len(self.made)
        for batch in self._batches(proposals[:MOST_TRIED]):
            if self.proved and not self._may_rival(batch[0], after):
                return
            self._try([(*after, line) for line in batch])
        later = [it for it in self.made[first:] if it.verdict.kind == "fails later"]
        for attempt in later[: 1 if after else MOST_FOLLOWED]:
            if not self.proved and len(attempt.lines) < MOST_EDITS:
                self.search(self._next_proposals(attempt), attempt.lines)

    def _batches(self, proposals: Sequence[Line]) -> Iterator[Sequence[Line]]:
        size = self.copies.trials.jobs
        return (proposals[start : start + size] for start in range(0, len(proposals), size))

    def _may_rival(self, line: Line, after: tuple[Line, ...]) -> bool:
        return not after and are_rivals(self.proved[0].lines[0], line)

    def _try(self, sequences: Sequence[tuple[Line, ...]]) -> None:
        versions = {}
        for lines in sequences:
            with contextlib.suppress(DoesNotApply):
                versions[lines] = edited(self.copies.launch.cwd, [it.edit for it in lines if it.edit])
        runs = self.copies.run(list(versions.values()), recorded=self.failure.kind == "suspicion")
        for (lines, contents), run in zip(versions.items(), runs, strict=True):
            verdict = verdict_on(run, [it.edit for it in lines if it.edit], self.unedited, self.failure)
            self.made.append(Attempt(lines, contents, run, verdict))

    def _next_proposals(self, attempt: Attempt) -> list[Line]:
        """For the failure that an edit has uncovered. None may change a line that was edited already."""
        capture = self.copies.run([attempt.contents], recorded=True)[0].capture()
        if capture is None or capture.trace is None:
            return []
        case = Case(capture, capture.trace.graph, trials=self.copies.trials, project=self.copies.launch.cwd)
        done = {str(line.place) for line in attempt.lines}
        return [it for it in proposals_of(diagnoses_of(case)) if str(it.place) not in done]


def are_rivals(best: Line, other: Line) -> bool:
    """Whether nothing that was recorded or replayed speaks for one over the other."""
    assert best.edit is not None and other.edit is not None
    return (best.code, best.edit.standing) == (other.code, other.edit.standing)
