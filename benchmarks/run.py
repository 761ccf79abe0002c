"""Prints the benchmark's tables as Markdown. Run it on a quiet machine."""

import argparse
import inspect
import os
import platform
import re
import sys
from importlib.metadata import version
from pathlib import Path

import psutil

from benchmarks.common import Options, paragraph
from benchmarks.growth import memory, ops, steps
from benchmarks.minifier import minifier
from benchmarks.overhead import overhead
from benchmarks.peers import peers
from benchmarks.slips.program import SETS
from benchmarks.slips.section import slips
from benchmarks.speed import cases, large, notebook
from corpus.process import Setup

# A section's docstring is its heading and its method.
SECTIONS = {
    each.__name__: each
    for each in (cases, large, overhead, memory, steps, ops, notebook, minifier, peers, slips)
}
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "shapebisect-bench"


def _machine() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", cpuinfo.read_text()) if cpuinfo.exists() else None
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    packages = ", ".join(f"{name} {version(name)}" for name in ("torch", "nbclient", "shapebisect"))
    return (
        f"{model[1] if model else platform.processor()}, {cores} cores,"
        f" {psutil.virtual_memory().total / 2**30:.0f} GiB; {platform.system()} {platform.machine()};"
        f" Python {platform.python_version()}, {packages}. Load at the start: {psutil.getloadavg()[0]:.1f}."
    )


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.run", description=__doc__)
    add = parser.add_argument
    add("sections", nargs="*", metavar="SECTION", help=f"{', '.join(SECTIONS)}; all by default")
    add("--cap", type=float, default=360, metavar="SECONDS", help="for each peer on each case (360)")
    add(
        "--repeat",
        type=int,
        default=1,
        metavar="N",
        help="take the median of N, in cases, large, overhead and notebook",
    )
    add("--only", action="append", default=[], metavar="NAME", help="only cases whose name holds this")
    add("--cache", type=Path, default=CACHE, metavar="DIR", help="keeps the peers and the planted slips")
    add("--set", choices=SETS, default="dev", help="the programs to plant slips in (dev)")
    add("--clones", type=Path, metavar="DIR", help="holds the slips' repositories, each as OWNER/NAME")
    add("--fix", action="store_true", help="give the tool --fix on each slip, and judge its patch")
    add("--keep", type=Path, metavar="DIR", help="gets each slip's result folder and screen")
    given = parser.parse_args()
    if unknown := [name for name in given.sections if name not in SECTIONS]:
        parser.error(f"no section {unknown[0]}; there are {', '.join(SECTIONS)}")
    if given.repeat < 1 or given.cap <= 0:
        parser.error("--repeat and --cap must be positive")
    options = Options(
        Setup(),
        given.repeat,
        given.cap,
        given.cache.absolute(),
        given.only,
        given.set,
        given.clones,
        given.fix,
        given.keep,
    )

    paragraph(_machine())
    complete = True
    for name in given.sections or SECTIONS:
        paragraph(f"## {inspect.getdoc(SECTIONS[name])}")
        try:
            SECTIONS[name](options)
        except RuntimeError as error:
            paragraph(f"\nNot measured: {error}")
            complete = False
    return 0 if complete else 1


if __name__ == "__main__":
    sys.exit(main())
