"""PyTorch's own minifier, on the cases that fail under torch.compile."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from benchmarks.common import Options, cold, paragraph, reduce_cold, table
from corpus.case import Case, case_named
from corpus.checks import fails_as
from corpus.process import run
from corpus.source import line_count
from corpus.trial import scratch_folder
from corpus.workspace import Workspace

CASES = ("inductor-view-as-real-conv", "compile-double-backward-forces")
STAGES = ("aot", "dynamo")


def _minify(case: Case, stage: str, options: Options) -> tuple[str, int | None, str]:
    """The time, the lines of the result, and what the result does."""
    with cold(options.setup) as setup, scratch_folder() as scratch:
        workspace = Workspace(case, scratch, setup)
        project = workspace.project()
        dumping = {**setup.env, "TORCHDYNAMO_REPRO_AFTER": stage, "TORCHDYNAMO_REPRO_LEVEL": "2"}
        first = run([workspace.python, case.entry, *case.args], project, replace(setup, env=dumping))
        launcher = next(project.rglob("minifier_launcher.py"), None)
        if launcher is None:
            return f"{first.seconds:.1f} s", None, "writes nothing to minify"

        second = run([workspace.python, launcher], project, replace(setup, timeout=options.cap))
        time = f"{'stopped at ' * second.timed_out}{first.seconds + second.seconds:.1f} s"
        repro = max(project.rglob("repro.py"), key=lambda path: path.stat().st_mtime, default=None)
        if repro is None:
            return time, None, f"writes no repro ({second.ending})"
        # In place, since it may load tensors that were saved beside it.
        ended = run([workspace.python, repro], project, setup)
        if fails_as(case, ended):
            outcome = "fails the same way"
        else:
            outcome = "fails another way" if ended.code else "does not fail"
        return time, line_count(repro.read_text(encoding="utf-8")), outcome


def minifier(options: Options) -> None:
    """Beside PyTorch's minifier

    The script runs with `TORCHDYNAMO_REPRO_AFTER` set to each stage, then the `minifier_launcher.py` that it
    wrote. Each side starts with an empty compile cache. Lines are counted without comments and blank lines.
    """
    paragraph(f"The launcher is stopped after {options.cap:.0f} s.")

    def rows() -> Iterator[Sequence[object]]:
        for case in options.among(map(case_named, CASES)):
            ours = reduce_cold(case, options.setup)
            outcome = ours.failed.get("repro", "fails the same way")
            yield case.name, "shapebisect", f"{ours.run.seconds:.1f} s", line_count(ours.repro), outcome
            for stage in STAGES:
                yield None, f"minifier, after {stage}", *_minify(case, stage, options)

    table(("case", "reducer", "time", "lines", "result"), rows())
