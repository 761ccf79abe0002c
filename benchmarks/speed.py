"""Time, against the floor and against nbclient."""

import statistics
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import nbformat

from benchmarks.common import (
    PROGRAMS,
    Options,
    checks_cell,
    floor_seconds,
    medians,
    paragraph,
    reduce_cold,
    table,
)
from corpus.case import Case, all_cases
from corpus.process import run
from corpus.trial import Verdict, scratch_folder
from corpus.workspace import NBCLIENT


@dataclass(frozen=True)
class Timing:
    case: Case
    floor: float
    tool: float
    verdicts: Sequence[Verdict]

    @property
    def ratio(self) -> float:
        return self.tool / self.floor

    @property
    def reduced(self) -> bool:
        return not any("repro" in verdict.failed for verdict in self.verdicts)

    def stat(self, name: str) -> int:
        return int(statistics.median_high(verdict.stat(name) or 0 for verdict in self.verdicts))


def time_case(case: Case, options: Options) -> Timing:
    verdicts = []

    def tool_seconds() -> float:
        verdicts.append(reduce_cold(case, options.setup))
        return verdicts[-1].run.seconds

    floor, tool = medians(options.repeat, lambda: floor_seconds(case, options.setup), tool_seconds)
    return Timing(case, floor, tool, verdicts)


def _timing_table(group: str, options: Options) -> list[Timing]:
    timings = []

    def rows() -> Iterator[Sequence[object]]:
        for case in options.among(all_cases(group)):
            timing = time_case(case, options)
            timings.append(timing)
            yield (
                case.name,
                f"{timing.floor:.1f} s",
                f"{timing.tool:.1f} s",
                f"{timing.ratio:.2f}x" if timing.reduced else "no repro",
                timing.stat("candidates"),
                timing.stat("script_runs"),
                checks_cell(timing.verdicts),
            )

    table(("case", "floor", "shapebisect", "over the floor", "candidates", "script runs", "checks"), rows())
    return timings


def cases(options: Options) -> None:
    """Time on the short cases

    The floor is one plain run of the script plus one fresh run of the best repro. Each side starts with an
    empty compile cache.
    """
    timings = _timing_table("cases", options)
    reduced = [timing for timing in timings if timing.reduced]
    if not reduced:
        return
    paragraph(
        f"{len(reduced)} of {len(timings)} reduced. Of those, the median takes"
        f" {statistics.median(timing.ratio for timing in reduced):.2f}x the floor (target 1.25x)"
        f" and {statistics.median(timing.stat('candidates') for timing in reduced):.0f} candidates."
    )
    steady = [timing for timing in reduced if not timing.case.flaky and timing.case.phase != "compile"]
    if steady:
        worst = max(steady, key=lambda timing: timing.ratio)
        paragraph(
            f"The Inductor and flaky cases aside, the worst is {worst.case.name},"
            f" at {worst.ratio:.2f}x (target 3x)."
        )


def large(options: Options) -> None:
    """Time on a long run and a large model

    The targets are 1.3x the floor for the model and 1.1x for the run, with one run of the script and every
    check passing.
    """
    _timing_table("large", options)


def notebook(options: Options) -> None:
    """A passing notebook

    `benchmarks/programs/notebook.py`, as a notebook. The target is 1.25x its time under nbclient alone.
    """
    setup = options.setup
    sources = (PROGRAMS / "notebook.py").read_text().split("# %%\n")
    document = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, sources)))
    with scratch_folder() as scratch:
        nbformat.write(document, scratch / "passing.ipynb")

        def seconds(*command: str) -> float:
            ended = run(command, scratch, setup)
            if ended.code:
                raise RuntimeError(f"the notebook did not pass: {ended.ending}")
            return ended.seconds

        alone, ci = medians(
            max(options.repeat, 3),
            lambda: seconds(str(setup.python), "-c", NBCLIENT, "passing.ipynb"),
            lambda: seconds(str(setup.tool), "ci", "passing.ipynb", "--python", str(setup.python)),
        )
    table(("nbclient", "shapebisect ci", "ratio"), [(f"{alone:.1f} s", f"{ci:.1f} s", f"{ci / alone:.2f}x")])
