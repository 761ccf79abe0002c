"""A cell's traceback as the notebook's author reads it: by cell, without IPython's or the probe's frames."""

from __future__ import annotations

import os
import traceback
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .cells import Cells

_MACHINERY = ("IPython.", "ipykernel.", __name__.rpartition("notebook.")[0])


def format_in_cells(error: BaseException, cells: Cells) -> list[str]:
    described = traceback.TracebackException(type(error), error, error.__traceback__, lookup_lines=False)
    _rename(described, error, cells)
    return "".join(described.format()).splitlines()


def _rename(described: Any, error: BaseException | None, cells: Cells) -> None:
    if described is None or error is None:
        return
    entries: list[tuple[str, int, str, str | None]] = []
    for frame, line in traceback.walk_tb(error.__traceback__):
        place = cells.place(frame, line)
        if place:
            name, mark, cell = place[0].rpartition("#")
            label = f"{os.path.basename(name)}, cell {cell}" if mark and cell.isdigit() else place[0]
            entries.append((label, place[1], frame.f_code.co_name, cells.written(*place)))
        elif not str(frame.f_globals.get("__name__")).startswith(_MACHINERY):
            entries.append((frame.f_code.co_filename, line, frame.f_code.co_name, None))
    described.stack = traceback.StackSummary.from_list(entries)
    _rename(described.__cause__, error.__cause__, cells)
    _rename(described.__context__, error.__context__, cells)
