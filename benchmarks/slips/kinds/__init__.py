"""The kinds of slip. Each yields every change of its kind that a file allows; most are harmless."""

from collections.abc import Iterator
from pathlib import Path

from benchmarks.slips.kinds import axes, config, sizes, values
from benchmarks.slips.slip import Slip
from benchmarks.slips.source import Source

KINDS = {kind.__name__.replace("_", "-"): kind for kind in (*axes.KINDS, *sizes.KINDS, *values.KINDS)}


def slips_in(folder: Path) -> Iterator[Slip]:
    for path in sorted(folder.rglob("*")):
        file = path.relative_to(folder).as_posix()
        if path.suffix in config.SUFFIXES:
            yield from config.wrong_settings(file, path.read_text(encoding="utf-8"))
        elif path.suffix == ".py":
            source = Source(file, path.read_text(encoding="utf-8"))
            for name, kind in KINDS.items():
                yield from filter(None, (source.slip(name, change) for change in kind(source)))
