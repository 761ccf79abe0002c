"""The text reducers, each in an environment of its own, on the same cases and the same oracle."""

import json
import os
import shlex
import shutil
import subprocess
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from uv import find_uv_bin

from benchmarks import oracle
from benchmarks.common import Options, paragraph, reduce_cold, table
from corpus.case import Case, case_named
from corpus.process import Run, run
from corpus.source import bare, line_count
from corpus.trial import scratch_folder
from corpus.workspace import Workspace

# Each is one file with no data beside it, which is the text reducers' home ground.
CASES = ("huber-loss-float64-target", "inplace-residual-add", "batchnorm-last-batch-of-one")


@dataclass(frozen=True)
class Peer:
    program: str
    version: str
    python: str
    arguments: Sequence[str]
    extras: str = ""

    def __str__(self) -> str:
        return f"{self.program} {self.version}"


PEERS = (
    # Its language-model passes are off: they would download 2.7 GB while the clock runs.
    Peer(
        "shrinkray",
        "26.9.13.0",
        python=">=3.12",
        arguments=(
            *("--ui=basic", "--no-llm", "--no-history", "--assume-deterministic", "--input-type=arg"),
            *("{oracle}", "{script}"),
        ),
    ),
    Peer(
        "pysource-minimize",
        "0.11.1",
        python=">=3.9",
        extras="[cli]",
        arguments=("--file", "{script}", "--track", oracle.SAME_FAILURE, "--", "{oracle}", "{script}"),
    ),
)


def _find_python(wanted: str) -> str:
    folders = [os.environ["PATH"]]
    if shutil.which("pyenv"):  # its shims hide the versions that are not selected
        root = subprocess.run(["pyenv", "root"], capture_output=True, text=True).stdout.strip()
        folders = [*map(str, sorted(Path(root).glob("versions/*/bin"))), *folders]
    found = subprocess.run(
        [find_uv_bin(), "python", "find", "--no-project", "--system", wanted],
        env={**os.environ, "PATH": os.pathsep.join(folders)},
        capture_output=True,
        text=True,
    )
    if found.returncode:
        raise RuntimeError(f"no Python {wanted} was found; `uv python install '{wanted}'` gets one")
    return found.stdout.strip()


def _install(peer: Peer, cache: Path) -> Path:
    environment = cache / f"{peer.program}-{peer.version}"
    program = environment / "bin" / peer.program
    if not program.exists():
        requirement = f"{peer.program}{peer.extras}=={peer.version}"
        for command in (
            [_find_python(peer.python), "-m", "venv", str(environment)],
            [str(environment / "bin/python"), "-m", "pip", "install", "--prefer-binary", requirement],
        ):
            ended = subprocess.run(command, capture_output=True, text=True)
            if ended.returncode:
                raise RuntimeError(f"could not install {peer}: {ended.stderr.strip()[-300:]}")
    return program


def _run_peer(peer: Peer, program: Path, case: Case, options: Options) -> tuple[Run, int, str]:
    """The reducer's run, its oracle calls, and the smallest script that it found."""
    with scratch_folder() as scratch:
        workspace = Workspace(case, scratch, options.setup)
        task = {
            "python": str(workspace.python),
            "args": case.args,
            "error": rf"(?m)^{case.error}: .*(?:{case.match})",
            "timeout": 3 * workspace.plain().seconds + 5,
        }
        (scratch / "task.json").write_text(json.dumps(task))
        test = scratch / "oracle"
        launch = shlex.join([sys.executable, "-I", "-S", oracle.__file__, str(scratch)])
        test.write_text(f'#!/bin/sh\nexec {launch} "$1"\n')
        test.chmod(0o755)

        arguments = [argument.format(oracle=test, script=case.entry) for argument in peer.arguments]
        setup = replace(options.setup, timeout=options.cap, env={"TMPDIR": str(scratch)})
        ended = run([program, *arguments], workspace.project(), setup)
        if ended.code and not ended.timed_out:
            raise RuntimeError(f"{peer} failed on {case.name}: {ended.ending}")
        found = min(scratch.glob("*.found"), key=lambda path: int(path.stem), default=None)
        smallest = (found or case.folder / case.entry).read_text(encoding="utf-8-sig", errors="replace")
        calls = scratch / "calls"
        return ended, calls.stat().st_size if calls.exists() else 0, smallest


def _size(source: str) -> tuple[int, int]:
    return line_count(source), len(bare(source))


def peers(options: Options) -> None:
    """Beside the text reducers

    Their oracle runs the script in a fresh interpreter and looks for the same exception and message. Shrink
    Ray may use every core, and runs without its language model. Lines and characters are counted in one
    layout, without comments and seeding. The target is 50x faster than the faster one, with a smaller result.
    """
    paragraph(f"Each is stopped after {options.cap:.0f} s, and is then credited with its best so far.")
    programs = {peer: _install(peer, options.cache) for peer in PEERS}

    def rows() -> Iterator[Sequence[object]]:
        for case in options.among(map(case_named, CASES)):
            original = (case.folder / case.entry).read_text(encoding="utf-8")
            yield case.name, "(the script)", None, None, *_size(original), None
            ours = reduce_cold(case, options.setup)
            seconds, reduced = ours.run.seconds, "repro" not in ours.failed
            size = _size(ours.repro) if reduced else ("no repro", None)
            yield None, "shapebisect", f"{seconds:.1f} s", ours.stat("candidates"), *size, None
            for peer, program in programs.items():
                ended, calls, smallest = _run_peer(peer, program, case, options)
                time, ratio = f"{ended.seconds:.0f} s", f"{ended.seconds / seconds:.0f}x"
                if ended.timed_out:
                    time, ratio = f"stopped at {time}", f"over {ratio}"
                yield None, peer, time, calls, *_size(smallest), ratio if reduced else None

    table(("case", "reducer", "time", "candidates", "lines", "characters", "time over ours"), rows())
