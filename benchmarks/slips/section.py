"""The benchmark's section on planted slips."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from benchmarks.common import Options, paragraph, table
from benchmarks.slips.plant import SLIPS_PER_PROGRAM, plant, planted_in
from benchmarks.slips.program import programs_of
from benchmarks.slips.score import Score, score


def slips(options: Options) -> None:
    """Slips planted in other people's code

    Each is a change of one line in a healthy program, after which the program raises on another line.
    The traceback's lines are the program's own frames, innermost first. A patch restores the program if it
    then prints exactly what the healthy one printed.
    """
    folder = options.cache / "slips" / options.slip_set
    plant_missing(options.slip_set, options.clones, folder)
    chosen = [
        planted
        for planted in planted_in(folder)
        if not options.only or any(part in f"{planted.name} {planted.slip.kind}" for part in options.only)
    ]
    if not chosen:
        raise RuntimeError(f"there are no such slips in {folder}")
    scores: list[Score] = []

    def rows() -> Iterator[Sequence[object]]:
        for planted in chosen:
            scores.append(score(planted, options.setup, fix=options.fix, keep=options.keep))
            yield _row(scores[-1])

    table(("slip", "kind", "at", "rank", "named first", "evidence", "patch", "time"), rows())
    table(("figure", "count", "share"), figures(scores, options.fix))


def plant_missing(set_name: str, clones: Path | None, folder: Path) -> None:
    for program in programs_of(set_name):
        if (folder / f"{program.name}-01").exists():
            continue
        if program.can_be_had(clones):
            plant(program, clones, SLIPS_PER_PROGRAM[set_name], folder)
        else:
            needs = program.package or f"a clone at {program.repository} in --clones"
            paragraph(f"Left out: {program.name}, which needs {needs}.")


def _row(scored: Score) -> Sequence[object]:
    slip, patch = scored.planted.slip, ""
    if scored.patch:
        words = ["restores" if scored.patch.restores else "differs"]
        words.append("proved" if scored.patch.proved else "not proved")
        words.append("alone" if scored.patch.alone else "one of several")
        patch = ", ".join(words)
    key = scored.planted.name, slip.kind, f"{slip.file}:{slip.line}"
    return *key, scored.rank or "missed", scored.first_line, scored.evidence, patch, f"{scored.seconds:.0f} s"


def figures(scores: Sequence[Score], fix: bool) -> Iterator[Sequence[object]]:
    top = (1, 2, 3)
    yield _share("named first", [each.rank == 1 for each in scores])
    yield _share("among three", [each.rank in top for each in scores])
    yield _share("first in the traceback", [each.traceback_rank == 1 for each in scores])
    yield _share("among three in the traceback", [each.traceback_rank in top for each in scores])
    replayed = [each for each in scores if each.evidence == "replayed"]
    yield _share("right, of the first lines marked `replayed`", [each.rank == 1 for each in replayed])
    if fix:
        patches = [each.patch for each in scores]
        yield _share("a proved patch", [bool(patch and patch.proved) for patch in patches])
        restoring = [bool(patch and patch.proved and patch.restores) for patch in patches]
        yield _share("a proved patch that restores the program", restoring)
        alone = [patch for patch in patches if patch and patch.alone]
        yield _share("compute something else, of the patches offered alone", [not p.restores for p in alone])


def _share(name: str, outcomes: Sequence[bool]) -> Sequence[object]:
    share = f"{sum(outcomes) / len(outcomes):.0%}" if outcomes else None
    return name, f"{sum(outcomes)} of {len(outcomes)}", share
