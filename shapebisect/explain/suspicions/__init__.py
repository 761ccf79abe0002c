"""Says what looks wrong in a run, whether or not it failed. `checks/` holds one kind of slip a file."""

import re
from collections.abc import Collection

from shapebisect.explain.suspicions.check import all_checks
from shapebisect.explain.suspicions.run import Run
from shapebisect.model.capture import Capture
from shapebisect.model.defects import contained
from shapebisect.model.report import Line
from shapebisect.model.suspicion import Suspicion

_IGNORE = re.compile(r"#\s*shapebisect:\s*ignore\[([^\]]*)\]")


def suspicions_in(survey: Capture, ignored: Collection[str] = ()) -> tuple[Suspicion, ...]:
    """One for each code and line, in the order of the lines. Those that change no result come last."""
    run = Run(survey)
    found: dict[tuple[str, str], Suspicion] = {}
    for check in all_checks():
        if check.code in ignored:
            continue
        with contained("looking for suspicions"):
            for suspicion in check.suspicions(run):
                if not _is_silenced(run, suspicion.line):
                    found.setdefault((check.code, str(suspicion.line.place)), suspicion)
    return tuple(sorted(found.values(), key=_order))


def _order(suspicion: Suspicion) -> tuple[bool, str, int, int]:
    place = suspicion.line.place
    return not suspicion.changes_results, place.file, place.cell or 0, place.line


def _is_silenced(run: Run, line: Line) -> bool:
    comments = _IGNORE.findall(run.statement_text(line.place))
    return any(line.code in re.split(r"[,\s]+", codes) for codes in comments)
