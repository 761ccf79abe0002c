"""A trail as a picture: rows of text for a terminal, and a Mermaid diagram for Markdown."""

import re
import textwrap
from collections.abc import Callable, Iterator, Sequence

from rich.cells import cell_len, set_cell_size

from shapebisect.model.edit import Trail, TrailStep
from shapebisect.report.markdown import fence, one_line

CONFLICT, SLIP = "\N{BOX DRAWINGS LIGHT DIAGONAL CROSS}", "\N{BLACK LEFT-POINTING TRIANGLE}"
MOST_STEPS = 8
_WIDEST_NAME, _WIDEST_FACT, _WIDEST_PLACE, _NARROWEST_SOURCE = 16, 30, 22, 12
_LONGEST_LABEL = 120
_GAP = TrailStep("⋮", "", None)


def rows(trail: Trail, width: int) -> list[tuple[str, bool]]:
    """Each row, and whether it shows the slip. The second side runs backwards, to meet at the cross."""
    given, against = shortened(trail.given), shortened(trail.against)[::-1]
    steps = [*given, *against]
    if not steps:
        return []
    name_width = min(_WIDEST_NAME, max(cell_len(one_line(step.name)) for step in steps))
    fact_width = min(_WIDEST_FACT, max(cell_len(one_line(step.fact)) for step in steps))
    place_width = max(cell_len(_place(step)) for step in steps)

    def drawn(step: TrailStep) -> Iterator[tuple[str, bool]]:
        name, fact = _tail(one_line(step.name), name_width), _head(one_line(step.fact), fact_width)
        cells = [_padded(name, name_width), _padded(fact, fact_width), _padded(_place(step), place_width)]
        row = "  ".join(cells)
        room = width - cell_len(row) - 2
        if step.place is not None and room >= _NARROWEST_SOURCE:
            row += "  " + _head(one_line(step.place.text), room)
        row, slip = _head(row.rstrip(), width), one_line(step.slip)
        if slip and cell_len(f"{row}  {SLIP} {slip}") <= width:
            row, slip = f"{row}  {SLIP} {slip}", ""
        yield row, bool(step.slip)
        indent = " " * (name_width + 2)
        for below in textwrap.wrap(
            slip, width, initial_indent=f"{indent}{SLIP} ", subsequent_indent=f"{indent}  "
        ):
            yield below, True

    cross = [(" " * (name_width + 2) + CONFLICT, False)] if given and against else []
    return [
        *(row for it in given for row in drawn(it)),
        *cross,
        *(row for it in against for row in drawn(it)),
    ]


def mermaid(trail: Trail, redact: Callable[[str], str] = str) -> str:
    """A fenced diagram in which each side flows down to the conflict. Empty if the trail is."""
    sides = {"given": shortened(trail.given), "against": shortened(trail.against)}
    lines = []
    for side, steps in sides.items():
        nodes = [f"{side}{number}" for number in range(len(steps))]
        for node, step in zip(nodes, steps, strict=True):
            parts = (f"{step.name} {step.fact}", str(step.place or ""), step.slip and f"{SLIP} {step.slip}")
            label = "<br>".join(_label(redact(part)) for part in parts if part.strip())
            lines.append(f'{node}["{label or "?"}"]' + (":::slip" if step.slip else ""))
        if nodes:
            lines.append(" --> ".join([*nodes, "conflict"]))
    if not lines:
        return ""
    lines += [f'conflict(("{CONFLICT}"))', "classDef slip stroke:#d1242f,stroke-width:3px"]
    return fence("\n  ".join(["flowchart TD", *lines]), "mermaid")


def shortened(steps: Sequence[TrailStep]) -> list[TrailStep]:
    """A long side keeps its origin, its end, and the slip with the step before it."""
    if len(steps) <= MOST_STEPS:
        return list(steps)
    slips = [at for at, step in enumerate(steps) if step.slip]
    wanted = [0, *slips, *(max(0, at - 1) for at in slips), *reversed(range(len(steps)))]
    kept = set([*dict.fromkeys(wanted)][: MOST_STEPS - 2])
    return [step if at in kept else _GAP for at, step in enumerate(steps) if at in kept or at - 1 in kept]


def _place(step: TrailStep) -> str:
    place = one_line(str(step.place or ""))
    return _tail(place if cell_len(place) <= _WIDEST_PLACE else place.rpartition("/")[2], _WIDEST_PLACE + 8)


def _padded(text: str, width: int) -> str:
    return text + " " * (width - cell_len(text))


def _head(text: str, width: int) -> str:
    return text if cell_len(text) <= width else set_cell_size(text, width - 1) + "…"


def _tail(text: str, width: int) -> str:
    return _head(text[::-1], width)[::-1]


def _label(text: str) -> str:
    """Mermaid reads quotes, HTML, Markdown and formulas in a label, unless they are entities."""
    text = _head(one_line(text).replace("`", ""), _LONGEST_LABEL)
    return re.sub(r"""["#$%&*;<>@\[\\\]_{|}~]""", lambda found: f"#{ord(found[0])};", text)
