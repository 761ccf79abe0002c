"""report.json. These types write it, read it, and give its JSON Schema."""

from collections.abc import Callable, Iterable
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

from shapebisect.model import edit, failure, report

Redact = Callable[[str], str]
Cell = Annotated[int | None, Meta(description="Counts from 1; null outside a notebook.")]
File = Annotated[str, Meta(description="Relative to the working directory.")]


class Failure(Struct):
    """How the program failed."""

    kind: failure.Kind
    phase: failure.Phase
    error: str
    message: str
    step: Annotated[int | None, Meta(description="Counts from 1; null before any training.")]


class Edit(Struct):
    """Whole lines of a file or cell, from `line` on, and what they become."""

    file: File
    line: int
    cell: Cell
    before: str
    after: str
    meaning: str


class Line(Struct):
    """A line of the user's program."""

    file: File
    line: int
    cell: Cell
    why: str
    code: Annotated[str, Meta(description="That of the diagnosis which names the line.")] = ""
    evidence: edit.Evidence = "observed"
    text: str = ""
    edit: Edit | None = None


class Step(Struct):
    """A tensor, layer or number on the way to the conflict, and the line that made it."""

    name: str
    fact: str
    shape: tuple[int, ...] | None
    dtype: str
    file: File | None
    line: int | None
    cell: Cell
    text: str
    slip: Annotated[str, Meta(description="What is wrong here; empty on the other steps.")]


class Trail(Struct):
    """The two facts that the failing op could not square, each from its origin to that op."""

    given: list[Step]
    against: list[Step]


class Patch(Struct):
    """Edits that belong together. Each applies to the text that those before it leave."""

    evidence: edit.Evidence
    ran: Annotated[str, Meta(description='Completes "Your program ...".')]
    steps: Annotated[int, Meta(description="The training steps that the edited copy made.")]
    edits: list[Edit]


class Fix(Patch):
    """What fix.patch holds."""

    workaround: Annotated[bool, Meta(description="The bug is a library's, and stays.")]
    alternatives: Annotated[list[Patch], Meta(description="Proved too, with other results.")]


class Stats(Struct):
    """What the result cost."""

    script_runs: int
    candidates: int
    seconds: float
    explaining: int


class Report(Struct):
    """The result of `shapebisect reduce`. Keys may be added; earlier releases lack those with a default."""

    schema: Literal[1]
    status: report.Status
    reason: str
    failure: Failure | None
    blame: Annotated[str, Meta(description="`user`, `torch`, `unclear`, or a package's import name.")]
    blame_reason: str
    lines: Annotated[list[Line], Meta(description="The likeliest first.", max_length=5)]
    findings: list[str]
    passing: Annotated[str, Meta(description='Completes "Passes ..." for passing.py; empty without one.')]
    stats: Stats
    code: Annotated[str, Meta(description="That of the leading diagnosis.")] = ""
    trail: Trail | None = None
    fix: Annotated[Fix | None, Meta(description="Null without --fix, or if there is no patch.")] = None
    test: Annotated[str | None, Meta(description="Under pytest: the node id of the test.")] = None
    suspicions: Annotated[list[Line], Meta(description="What looks wrong, though it raises nothing.")] = []


def schema() -> dict[str, Any]:
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **msgspec.json.schema(Report)}


def report_json(found: report.Report, redact: Redact) -> Any:
    how, stats, trail = found.failure, found.stats, found.trail
    written = Report(
        schema=1,
        status=found.status,
        reason=redact(found.reason),
        failure=Failure(how.kind, how.phase, how.error, redact(how.message), how.step) if how else None,
        blame=found.blame.party,
        blame_reason=redact(found.blame.reason),
        lines=[_line(line, redact) for line in found.lines],
        findings=[redact(finding) for finding in found.findings],
        passing=redact(found.passing.condition) if found.passing else "",
        stats=Stats(stats.script_runs, stats.candidates, stats.seconds, stats.explaining),
        code=found.code,
        trail=Trail(_steps(trail.given, redact), _steps(trail.against, redact)) if trail else None,
        fix=_fix(found, redact),
        test=redact(how.test.id) if how and how.test else None,
        suspicions=[_line(line, redact) for line in found.suspicions],
    )
    return msgspec.to_builtins(written)


def _fix(found: report.Report, redact: Redact) -> Fix | None:
    if found.fix is None or found.fix.patch is None:
        return None
    best, *others = (
        Patch(
            it.evidence,
            redact(it.ran),
            it.steps,
            [shown for one in it.edits if (shown := _edit(one, redact))],
        )
        for it in (found.fix.patch, *found.fix.alternatives)
    )
    return Fix(best.evidence, best.ran, best.steps, best.edits, found.blame.is_library, others)


def _line(line: report.Line, redact: Redact) -> Line:
    at = line.place
    change = _edit(line.edit, redact) if line.edit else None
    return Line(
        at.file, at.line, at.cell, redact(line.why), line.code, line.evidence, redact(at.text), change
    )


def _edit(change: edit.Edit, redact: Redact) -> Edit | None:
    """None if it holds a path or a secret: with that blanked, applying it would break the user's line."""
    if any(redact(text) != text for text in (change.before, change.after)):
        return None
    at = change.place
    return Edit(at.file, change.first_line, at.cell, change.before, change.after, redact(change.meaning))


def _steps(steps: Iterable[edit.TrailStep], redact: Redact) -> list[Step]:
    return [
        Step(
            name=redact(it.name),
            fact=redact(it.fact),
            shape=it.shape,
            dtype=it.dtype,
            file=it.place.file if it.place else None,
            line=it.place.line if it.place else None,
            cell=it.place.cell if it.place else None,
            text=redact(it.place.text) if it.place else "",
            slip=redact(it.slip),
        )
        for it in steps
    ]


def read_lines(written: object) -> tuple[report.Line, ...]:
    return tuple(
        report.Line(
            failure.Place(it.file, it.line, it.cell, it.text),
            it.why,
            it.code,
            it.evidence,
            _read_edit(it.edit),
        )
        for it in msgspec.convert(written, list[Line])
    )


def _read_edit(it: Edit | None) -> edit.Edit | None:
    if it is None:
        return None
    return edit.Edit(failure.Place(it.file, it.line, it.cell), it.line, it.before, it.after, it.meaning)


def read_trail(written: object) -> edit.Trail | None:
    if written is None:
        return None
    trail = msgspec.convert(written, Trail)
    return edit.Trail(tuple(map(_read_step, trail.given)), tuple(map(_read_step, trail.against)))


def _read_step(it: Step) -> edit.TrailStep:
    place = failure.Place(it.file, it.line, it.cell, it.text) if it.file and it.line else None
    return edit.TrailStep(it.name, it.fact, place, it.shape, it.dtype, it.slip)


if __name__ == "__main__":
    print(msgspec.json.format(msgspec.json.encode(schema())).decode())
