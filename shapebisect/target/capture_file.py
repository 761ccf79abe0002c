"""Reads a capture: a magic line, the header's length, a JSON header, then raw tensor bytes."""

import json
import re
import zlib
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from msgspec import ValidationError

from shapebisect.model.capture import Capture
from shapebisect.model.errors import UserError
from shapebisect.model.failure import Failure, headline
from shapebisect.target.capture_header import capture_from

MAGIC = b"shapebisect capture\n"
FORMAT = 1
_CHILD_DIED = re.compile(r"ProcessExited|worker .*(killed|exited)|BrokenProcessPool|SystemExit")


def is_capture(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(len(MAGIC)) == MAGIC or path.suffix.lower() == ".capture"


def read_capture(path: Path, with_trace: bool = True) -> Capture:
    return _read(path, with_trace)[0]


def with_cause(capture: Capture, children: Iterable[Path]) -> Capture:
    """The capture of the child process whose failure this one only relays, if there is one; else itself."""
    found = sorted(map(_read, children), key=lambda it: it[0].time, reverse=capture.failure.kind == "hang")
    for child, survived in found:
        if _caused(child.failure, capture.failure, survived):
            return replace(child, entry=capture.entry or child.entry)
    return capture


def _caused(child: Failure, parent: Failure, survived: bool) -> bool:
    if "hang" in (child.kind, parent.kind):
        return child.kind == parent.kind or not survived
    if not survived and _CHILD_DIED.search(parent.error + parent.message):
        return True
    told = parent.message + parent.traceback
    relayed = child.error in parent.error + parent.message and headline(child.message) in told
    return child.kind == "exception" and relayed


def _read(path: Path, with_trace: bool = True) -> tuple[Capture, bool]:
    """The capture, and whether its process went on afterwards."""
    try:
        content = path.read_bytes()
    except OSError as error:
        raise UserError(f"cannot read {path}: {error.strerror}") from None
    start = len(MAGIC) + 8
    end = start + int.from_bytes(content[len(MAGIC) : start], "little")
    try:
        if not content.startswith(MAGIC):
            raise ValueError("it does not start as one")
        # Not msgspec's parser, which takes no NaN.
        header = json.loads(content[start:end])
        if header["format"] > FORMAT:
            known = f"this shapebisect reads up to {FORMAT}: upgrade it"
            raise UserError(f"{path} has capture format {header['format']}, and {known}")
        data = memoryview(content)[end:]
        if len(data) != header["data_bytes"] or zlib.crc32(data) != header["data_crc32"]:
            raise ValueError("its tensors do not match their checksum")
        if not with_trace:
            header.pop("trace", None)
        return capture_from(header, data), bool(header["facts"].get("survived"))
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        detail = f" ({error})" if type(error) in (ValueError, ValidationError) else ""
        raise UserError(f"{path} is not a whole capture: it was cut short or damaged{detail}") from None
