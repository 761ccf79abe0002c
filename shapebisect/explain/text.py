"""Rules that read the user's source."""

import ast
import re
from collections.abc import Iterator

from shapebisect.explain.case import Case, Clue
from shapebisect.model.failure import Place


def place_in(case: Case, key: str, line: int) -> Place:
    file, _, cell = key.rpartition("#")
    text = "".join(case.capture.sources.get(key, "").split("\n")[line - 1 : line]).strip()
    return Place(file, line, int(cell), text) if file and cell.isdigit() else Place(key, line, None, text)


def _nodes(source: str) -> list[ast.AST]:
    try:
        return list(ast.walk(ast.parse(source)))
    except (SyntaxError, ValueError):
        return []


def _literals(case: Case, text: str) -> list[Place]:
    return [
        place_in(case, key, it.lineno)
        for key, source in case.capture.sources.items()
        for it in (_nodes(source) if text in source else ())
        if isinstance(it, ast.Constant) and it.value == text
    ]


def line_in_message(case: Case) -> Iterator[Clue]:
    """A compiler gives the frames of the code that it was reading in its message, not in the traceback."""
    message = case.failure.message
    if "TorchScript" in message:
        rank, why = 72, "raises here, inside the scripted code"
    else:
        rank, why = 72 if case.reduced else 90, "torch.compile stops at this line"
        message = message.partition("from user code:")[2]
    places = [
        place_in(case, key, int(line))
        for file, line in re.findall(r'File "(.*)", line (\d+), in ', message)
        for key in case.capture.sources
        if ("/" + file.replace("\\", "/")).endswith("/" + key)
    ]
    yield from (Clue(rank, place, why) for place in places[-1:])


def none_used(case: Case) -> Iterator[Clue]:
    """For an attribute of None: which expression is None, and the line that gave it its value."""
    wanted = re.match(r"'NoneType' object has no attribute '(\w+)'", case.message)
    if wanted is None or not case.failure.stack:
        return
    place = case.failure.stack[0]
    nodes = _nodes(case.capture.sources.get(place.source_key, ""))
    subjects = {
        ast.unparse(it.value)
        for it in nodes
        if isinstance(it, ast.Attribute) and (it.attr, it.end_lineno) == (wanted[1], place.line)
    }
    if len(subjects) != 1:
        return
    subject = subjects.pop()
    name = subject.removesuffix(".grad")
    rule = ": only a leaf that requires grad gets one, from a backward that reaches it" * (name != subject)
    yield Clue(96, place, f"`{subject}` is None{rule}")
    assigned = {
        it.lineno
        for it in nodes
        if isinstance(it, ast.Name | ast.Attribute)
        and isinstance(it.ctx, ast.Store)
        and it.lineno < place.line
        and ast.unparse(it) == name
    }
    if assigned:
        setter = place_in(case, place.source_key, max(assigned))
        yield Clue(60, setter, f"the nearest line above that sets `{name}`")


def missing_name(case: Case) -> Iterator[Clue]:
    missing, stack = case.capture.missing, case.failure.stack
    if missing is None or not stack:
        return
    why = f"there is no {missing.kind} {missing.wanted!r}"
    if missing.nearest:
        why += f"; the nearest that exists is {missing.nearest!r}"
    elif missing.present:
        why += f"; it has {', '.join(map(repr, missing.present))}"
    if re.search(rf"(?<!\w){re.escape(missing.wanted)}(?!\w)", stack[0].text):
        yield Clue(95, stack[0], why)
        return
    literals = _literals(case, missing.wanted)[:2]
    yield from (Clue(95, place, f"names {missing.wanted!r}, but {why}") for place in literals)
    yield Clue(60, stack[0], f"looks {missing.wanted!r} up" if literals else why)
