"""The manual's tables of codes, from the docstrings of the diagnoses and the checks."""

import re
import sys
from collections.abc import Sequence
from pathlib import Path

from shapebisect.explain.diagnosis import Documented, all_causes
from shapebisect.explain.suspicions.check import all_checks


def with_current_tables(page: str) -> str:
    return _with_table(_with_table(page, "diagnosis", all_causes()), "suspicion", all_checks())


def _with_table(page: str, column: str, entries: Sequence[Documented]) -> str:
    head = f"| code | {column} |\n| --- | --- |\n"
    rows = "".join(f"| `{entry.code}` | {entry.summary} |\n" for entry in entries)
    return re.sub(rf"{re.escape(head)}(\|.*\n)*", lambda _: head + rows, page)


if __name__ == "__main__":
    for path in map(Path, sys.argv[1:]):
        path.write_text(with_current_tables(path.read_text(encoding="utf-8")), encoding="utf-8")
