"""What recording costs a healthy run."""

import statistics
from concurrent.futures import ThreadPoolExecutor
from shutil import copy

from benchmarks.common import PROGRAMS, Options, table
from corpus.process import run
from corpus.trial import scratch_folder


def overhead(options: Options) -> None:
    """Time a step

    `benchmarks/programs/narrow.py` is bound by Python, as training on a fast GPU is. The three runs go side
    by side and count processor time, so that the machine's load falls on all alike. The targets are 1.1x,
    and at most one more read of a number a step.
    """
    setup = options.setup
    python, tool = str(setup.python), str(setup.tool)
    commands = {
        "python": [python],
        "shapebisect record": [tool, "record"],
        "shapebisect reduce": [tool, "reduce", "--python", python],
    }

    def figures(command: list[str]) -> list[float]:
        with scratch_folder() as scratch:
            copy(PROGRAMS / "narrow.py", scratch)
            ended = run([*command, "narrow.py"], scratch, setup)
            if not (scratch / "figures.txt").exists():
                raise RuntimeError(f"the program did not pass: {ended.ending}")
            return [float(word) for word in (scratch / "figures.txt").read_text().split()]

    with ThreadPoolExecutor(len(commands)) as pool:
        rounds = [list(pool.map(figures, commands.values())) for _ in range(options.repeat)]
    rows = []
    for at, name in enumerate(commands):
        time, reads = (statistics.median(it[at][column] for it in rounds) for column in (0, 1))
        ratio = statistics.median(it[at][0] / it[0][0] for it in rounds)
        rows.append((f"`{name}`", f"{time:.1f} ms", f"{ratio:.2f}x", f"{reads:g}"))
    table(("under", "a step", "ratio", "reads a step"), rows)
