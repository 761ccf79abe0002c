"""Rules that read the user's source."""

import ast
import re
from collections.abc import Iterator

from shapebisect.explain.evidence import Clue, Evidence
from shapebisect.model.failure import Place


def place_in(evidence: Evidence, key: str, line: int) -> Place:
    file, _, cell = key.rpartition("#")
    text = "".join(evidence.capture.sources.get(key, "").split("\n")[line - 1 : line]).strip()
    return Place(file, line, int(cell), text) if file and cell.isdigit() else Place(key, line, None, text)


def _literals(evidence: Evidence, text: str) -> list[Place]:
    found = []
    for key, source in evidence.capture.sources.items():
        try:
            nodes = ast.walk(ast.parse(source)) if text in source else ()
        except (SyntaxError, ValueError):
            continue
        found += [
            place_in(evidence, key, it.lineno)
            for it in nodes
            if isinstance(it, ast.Constant) and it.value == text
        ]
    return found


def scripted_line(evidence: Evidence) -> Iterator[Clue]:
    """TorchScript's frames are in its message, and not in the traceback."""
    failure = evidence.failure
    frames = (
        re.findall(r'File "(.*)", line (\d+), in ', failure.message)
        if "TorchScript" in failure.message
        else []
    )
    for file, line in frames[-1:]:
        for key in evidence.capture.sources:
            if file.replace("\\", "/").endswith("/" + key):
                yield Clue(72, place_in(evidence, key, int(line)), "raises here, inside the scripted code")


def missing_name(evidence: Evidence) -> Iterator[Clue]:
    missing, stack = evidence.capture.missing, evidence.failure.stack
    if missing is None or not stack:
        return
    why = f"there is no {missing.kind} {missing.wanted!r}"
    if missing.nearest:
        why += f"; the nearest that exists is {missing.nearest!r}"
    elif missing.present:
        why += f"; it has {', '.join(map(repr, missing.present))}"
    if missing.wanted in stack[0].text:
        yield Clue(95, stack[0], why)
        return
    literals = _literals(evidence, missing.wanted)[:2]
    yield from (Clue(95, place, f"names {missing.wanted!r}, but {why}") for place in literals)
    yield Clue(60, stack[0], f"looks {missing.wanted!r} up" if literals else why)
