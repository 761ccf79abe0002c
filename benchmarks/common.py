"""What the sections share: the options, the measurements, and Markdown."""

import contextlib
import statistics
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from corpus.case import Case
from corpus.process import Setup
from corpus.trial import Verdict, run_case, scratch_folder
from corpus.workspace import Workspace

PROGRAMS = Path(__file__).resolve().parent / "programs"


@dataclass(frozen=True)
class Options:
    setup: Setup
    repeat: int
    cap: float
    cache: Path
    only: Sequence[str]
    slip_set: str
    clones: Path | None
    fix: bool
    keep: Path | None

    def among(self, cases: Iterable[Case]) -> list[Case]:
        return [case for case in cases if not self.only or any(part in case.name for part in self.only)]


@contextlib.contextmanager
def cold(setup: Setup) -> Iterator[Setup]:
    """With an empty compile cache, so that neither side of a comparison gains from the other's work."""
    with scratch_folder() as cache:
        yield replace(setup, env={**setup.env, "TORCHINDUCTOR_CACHE_DIR": str(cache)})


def reduce_cold(case: Case, setup: Setup) -> Verdict:
    with cold(setup) as fresh:
        return run_case(case, fresh)


def floor_seconds(case: Case, setup: Setup) -> float:
    """What any tool must spend: one plain run of the program, and one fresh run of the best repro."""
    with cold(setup) as fresh, scratch_folder() as scratch:
        workspace = Workspace(case, scratch, fresh)
        return workspace.plain().seconds + workspace.alone(case.best).seconds


def medians(repeat: int, *measures: Callable[[], float]) -> list[float]:
    """The measures take turns, so that a change in the machine's load falls on all of them."""
    rounds = [[measure() for measure in measures] for _ in range(repeat)]
    return [statistics.median(samples) for samples in zip(*rounds, strict=True)]


def checks_cell(verdicts: Iterable[Verdict]) -> str:
    failed = dict.fromkeys(check for verdict in verdicts for check in verdict.failed)
    return f"fails {', '.join(failed)}" if failed else "all pass"


def megabytes(count: float) -> str:
    return f"{count / 1e6:,.0f} MB"


def paragraph(text: str) -> None:
    print(f"{text}\n", flush=True)


def table(columns: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Each row is printed as it comes, since it may take minutes."""
    _row(columns)
    _row(["---"] * len(columns))
    for row in rows:
        _row(row)
    print(flush=True)


def _row(cells: Sequence[object]) -> None:
    texts = ("" if cell is None else str(cell).replace("|", r"\|") for cell in cells)
    print(f"| {' | '.join(texts)} |", flush=True)
