"""Puts diagnoses in order, and picks the lines to show."""

from collections.abc import Iterable, Iterator, Sequence

from shapebisect.explain.diagnosis import Diagnosis
from shapebisect.model.edit import STRONGEST_FIRST
from shapebisect.model.report import Line

MOST_LINES = 5


def ranked(diagnoses: Iterable[Diagnosis]) -> list[Diagnosis]:
    """The strongest evidence first; among equals, the order in which they came.

    A library's fault that was shown comes before all. An edit that was run and gets past it is then a
    workaround, and any other account that blames the user is wrong.
    """
    in_order = sorted(diagnoses, key=lambda it: STRONGEST_FIRST.index(it.evidence))
    shown = [it for it in in_order if it.blame.is_library and it.evidence != "guessed"]
    if not shown:
        return in_order
    return [*shown, *(it for it in in_order if it.evidence in ("proved", "replayed") and it not in shown)]


def lines_of(diagnoses: Sequence[Diagnosis], last: Iterable[Line] = ()) -> tuple[Line, ...]:
    """The leading diagnosis and its rivals of the same kind, then what else it names, then the others."""
    rivals = [it for it in diagnoses if it.code == diagnoses[0].code]
    others = [it for it in diagnoses if it.code != diagnoses[0].code]
    lines: dict[str, Line] = {}
    for line in (*_heads(rivals), *_mentions(rivals), *_heads(others), *_mentions(others), *last):
        lines.setdefault(str(line.place), line)
    return tuple(lines.values())[:MOST_LINES]


def proposals_of(diagnoses: Sequence[Diagnosis]) -> tuple[Line, ...]:
    """Each different edit, best first."""
    lines: dict[tuple[str, int, str], Line] = {}
    for line in _heads(diagnoses):
        if line.edit is not None:
            lines.setdefault((line.edit.place.source_key, line.edit.first_line, line.edit.after), line)
    return tuple(lines.values())


def _heads(diagnoses: Sequence[Diagnosis]) -> Iterator[Line]:
    for it in diagnoses:
        if it.at is not None:
            yield Line(it.at, it.says, it.code, it.evidence, it.edit)


def _mentions(diagnoses: Sequence[Diagnosis]) -> Iterator[Line]:
    for it in diagnoses:
        # Only the line that an edit changes was replayed.
        evidence = it.evidence if it.evidence == "guessed" else "observed"
        yield from (Line(at, says, it.code, evidence) for at, says in it.also if at is not None)
