"""Finds the line of an .ipynb file on which a line of a cell stands."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from shapebisect.model.failure import Place

_BETWEEN = re.compile(r"[\s,:]*")
_LINE_END = re.compile(r"\r\n?|\n")
_decode = json.JSONDecoder().raw_decode


def file_line(place: Place) -> int:
    """The line of the place's file as an editor or a diff counts it; 1 if it cannot be found."""
    if not place.cell:
        return max(place.line, 1)
    try:
        data = Path(place.file).read_bytes()
        text = data.decode(json.detect_encoding(data))
        return text.count("\n", 0, _offset(text, place.cell, place.line)) + 1
    except (OSError, ValueError, LookupError, TypeError):
        return 1


def _offset(text: str, cell: int, line: int) -> int:
    top = text.index("{")
    members = _members(text, top)
    sheets = [top] if "cells" in members else [start for start, _ in _items(text, members["worksheets"])]
    cells = [start for sheet in sheets for start, _ in _items(text, _members(text, sheet)["cells"])]
    members = _members(text, cells[cell - 1])
    source = members["source" if "source" in members else "input"]
    pieces = list(_items(text, source)) if text[source] == "[" else []
    unended = "input" in members and not any(piece.endswith(("\n", "\r")) for _, piece in pieces)
    found, reached = source, 1
    for start, piece in pieces:
        if reached > line:
            break
        found = start
        reached += len(_LINE_END.findall(piece)) + unended
    return found


def _items(text: str, start: int) -> Iterator[tuple[int, Any]]:
    """Each value of the array, or each key and each value of the object, at `start`, with its offset."""
    position = start + 1
    while True:
        gap = _BETWEEN.match(text, position)
        position = gap.end() if gap else position
        if text[position] in "]}":
            return
        value, end = _decode(text, position)
        yield position, value
        position = end


def _members(text: str, start: int) -> dict[str, int]:
    items = list(_items(text, start))
    return {key: offset for (_, key), (offset, _) in zip(items[::2], items[1::2], strict=True)}
