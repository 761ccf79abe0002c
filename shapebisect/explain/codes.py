"""The table of codes in the manual, from the docstrings of the diagnoses."""

import re
import sys
from pathlib import Path

from shapebisect.explain.diagnosis import all_causes

_HEAD = "| code | diagnosis |\n| --- | --- |\n"


def with_current_table(page: str) -> str:
    rows = "".join(f"| `{cause.code}` | {cause.summary} |\n" for cause in all_causes())
    return re.sub(rf"{re.escape(_HEAD)}(\|.*\n)*", lambda _: _HEAD + rows, page)


if __name__ == "__main__":
    path = Path(sys.argv[1])
    path.write_text(with_current_table(path.read_text(encoding="utf-8")), encoding="utf-8")
