"""Memory and candidates, as the model, the run and the graph grow."""

import json
import shutil
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from benchmarks.common import PROGRAMS, Options, checks_cell, megabytes, table
from corpus.case import case_named
from corpus.process import Run, Setup, run
from corpus.source import line_count
from corpus.trial import run_case, scratch_folder
from corpus.workspace import Workspace

STEP_COUNTS = (2_000, 20_000)
OP_COUNTS = (10, 100, 1_000)


def _reduce_program(name: str, arguments: Sequence[str], setup: Setup) -> tuple[Run, Any, str]:
    """The tool's run, its report's stats, and the repro."""
    with scratch_folder() as scratch:
        shutil.copy(PROGRAMS / name, scratch)
        command = ["reduce", name, "--out", "out", "--python", str(setup.python), "--", *arguments]
        tool = run([setup.tool, *command], scratch, setup)
        if tool.code:
            raise RuntimeError(f"{name} {' '.join(arguments)} was not reduced: {tool.ending}")
        report = json.loads((scratch / "out/report.json").read_text(encoding="utf-8"))
        return tool, report["stats"], (scratch / "out/repro.py").read_text(encoding="utf-8")


def memory(options: Options) -> None:
    """Peak memory on a large model

    The peak of the summed proportional set sizes of all processes, sampled every 50 ms. The target is 1.3x
    the plain run's.
    """
    setup, case = replace(options.setup, weigh=True), case_named("gpt2-inplace-temperature")
    with scratch_folder() as scratch:
        plain = Workspace(case, scratch, setup).plain().peak_bytes
    verdict = run_case(case, setup)
    tool = verdict.run.peak_bytes
    table(
        ("case", "plain", "shapebisect", "ratio", "checks"),
        [(case.name, megabytes(plain), megabytes(tool), f"{tool / plain:.2f}x", checks_cell([verdict]))],
    )


def steps(options: Options) -> None:
    """Memory at ten times the steps

    `benchmarks/programs/steps.py` fails at its last step. The target is the same peak at both lengths.
    """
    setup = replace(options.setup, weigh=True)

    def rows() -> Iterator[Sequence[object]]:
        for count in STEP_COUNTS:
            with scratch_folder() as scratch:
                plain = run([setup.python, PROGRAMS / "steps.py", str(count)], scratch, setup)
            tool, stats, _ = _reduce_program("steps.py", [str(count)], setup)
            yield f"{count:,}", megabytes(plain.peak_bytes), megabytes(tool.peak_bytes), stats["script_runs"]

    table(("steps", "plain", "shapebisect", "script runs"), rows())


def ops(options: Options) -> None:
    """Candidates at ten times the ops before the fault

    `benchmarks/programs/ops.py` runs a chain of ops and then fails. The fault `last` needs only the last op.
    The fault `apart` needs one op from the middle of the chain and one from its end. The target is growth
    with the logarithm.
    """

    def rows() -> Iterator[Sequence[object]]:
        for fault in ("last", "apart"):
            for count in OP_COUNTS:
                tool, stats, repro = _reduce_program("ops.py", [str(count), fault], options.setup)
                yield fault, f"{count:,}", stats["candidates"], f"{tool.seconds:.1f} s", line_count(repro)

    table(("fault", "ops", "candidates", "time", "lines in the repro"), rows())
