"""Chooses slips, runs each, and keeps those that raise on another line."""

import random
import shutil
from collections import Counter, defaultdict
from pathlib import Path

from benchmarks.slips.forks import Ending, run_in_fork, warm_up
from benchmarks.slips.kinds import slips_in
from benchmarks.slips.program import Program
from benchmarks.slips.slip import KEY_FILE, Planted, Slip
from corpus.trial import scratch_folder

SLIPS_PER_PROGRAM = {"dev": 15, "unseen": 9}
TRIES_PER_KIND = 6
# An editor marks these before the program runs.
LINTED_ERRORS = ("NameError", "UnboundLocalError", "SyntaxError", "IndentationError")


def planted_in(folder: Path) -> list[Planted]:
    return [Planted.load(key.parent) for key in sorted(folder.glob(f"*/{KEY_FILE}"))]


def plant(program: Program, clones: Path | None, count: int, into: Path) -> None:
    """The kind that is rarest in `into` goes first, so that a set is balanced over kinds."""
    if program.package == "transformers":
        warm_up("transformers.modeling_layers")
    kept_kinds = Counter(planted.slip.kind for planted in planted_in(into))
    kept: list[tuple[Slip, Ending]] = []
    with scratch_folder() as scratch:
        healthy = scratch / "healthy"
        program.copy_to(healthy, clones)
        reference = _run_healthy(program, healthy)
        waiting = _slips_by_kind(healthy, reference, random.Random(program.name))
        while waiting and len(kept) < count:
            kind = min(waiting, key=kept_kinds.__getitem__)
            slip = waiting[kind].pop()
            if not waiting[kind]:
                del waiting[kind]
            if any(other.is_at(slip.file, slip.line) for other, _ in kept):
                continue
            ending = _run_copy(program, healthy, slip)
            if _raises_elsewhere(slip, ending):
                kept.append((slip, ending))
                kept_kinds[kind] += 1
        for number, (slip, ending) in enumerate(kept, start=1):
            folder = shutil.copytree(healthy, into / f"{program.name}-{number:02}")
            slip.write_into(folder)
            entry, args = program.entry, program.args
            Planted(folder, slip, entry, args, ending.error, ending.frames, reference.output).save()


def _run_copy(program: Program, healthy: Path, slip: Slip | None = None, note_lines: bool = False) -> Ending:
    with scratch_folder() as scratch:
        folder = shutil.copytree(healthy, scratch / "program")
        if slip:
            slip.write_into(folder)
        return run_in_fork(folder, program.entry, program.args, note_lines=note_lines)


def _run_healthy(program: Program, healthy: Path) -> Ending:
    ending = _run_copy(program, healthy, note_lines=True)
    if not ending.finished:
        raise RuntimeError(f"{program.name} fails with no slip, at {ending.frames[:1]}: {ending.error}")
    if _run_copy(program, healthy).output != ending.output:
        raise RuntimeError(f"{program.name} prints something else on each run")
    return ending


def _slips_by_kind(healthy: Path, reference: Ending, chance: random.Random) -> dict[str, list[Slip]]:
    slips = [
        slip
        for slip in slips_in(healthy)
        if not slip.file.endswith(".py") or (slip.file, slip.line) in reference.lines_run
    ]
    chance.shuffle(slips)
    by_kind = defaultdict(list)
    for slip in slips:
        by_kind[slip.kind].append(slip)
    return {kind: by_kind[kind][:TRIES_PER_KIND] for kind in chance.sample(sorted(by_kind), len(by_kind))}


def _raises_elsewhere(slip: Slip, ending: Ending) -> bool:
    if not ending.frames or ending.error.startswith(LINTED_ERRORS):
        return False
    file, line = ending.frames[0]
    return file != slip.file or line not in (*slip.lines, *slip.statement)
