"""A result as HTML for a cell's output. It has only inline styles, and suits light and dark themes."""

from collections.abc import Sequence
from html import escape

from shapebisect.model.edit import Trail, TrailStep
from shapebisect.model.job import Result
from shapebisect.model.report import Line
from shapebisect.report import diffs
from shapebisect.report.trail import CONFLICT, shortened

_RED, _GREEN, _GREY = "#e5534b", "#2da44e", "#8888"
_BOX = "border-radius:6px;padding:4px 8px;margin:4px 0"
_ROW = "display:flex;flex-wrap:wrap;align-items:center;gap:6px"


def result_html(result: Result) -> str:
    """The answer, then its evidence, then the repro."""
    parts = [f'<p style="color:{_RED}"><b>{escape(result.headline)}</b></p>']
    parts += map(_line, result.lines[:1])
    if result.trail is not None:
        parts.append(_trail(result.trail))
    parts += (f"<p>{_prose(sentence)}</p>" for sentence in result.explanation)
    parts += map(_line, result.lines[1:])
    if result.repro:
        # One click selects all of it.
        style = f"{_BOX};border:1px solid {_GREY};user-select:all"
        parts.append(f'<p><b>Repro</b></p><pre style="{style}">{escape(result.repro)}</pre>')
    parts.append(f"<p>Files: <code>{escape(result.folder)}</code></p>")
    # The classes keep a notebook from taking the text between two dollar signs for a formula.
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'


def _prose(text: str) -> str:
    pieces = escape(text).split("`")
    return "".join(f"<code>{it}</code>" if at % 2 else it for at, it in enumerate(pieces))


def _line(line: Line) -> str:
    head = f"<b>{escape(str(line.place))}</b> <code>{escape(line.place.text)}</code>"
    said = f"<p>{head}<br>{_prose(line.why)}</p>"
    if line.edit is None:
        return said
    colours = {"-": _RED, "+": _GREEN}
    rows = "\n".join(
        f'<span style="color:{colours.get(row[:1], "inherit")}">{escape(row)}</span>'
        for row in diffs.of_edit(line.edit)
    )
    heading = f"<p>An edit of {escape(str(line.edit.place))} ({line.evidence}):</p>"
    return f'{said}{heading}<pre style="margin-bottom: 1em">{rows}</pre>'


def _trail(trail: Trail) -> str:
    sides = [_side(steps) for steps in (trail.given, trail.against) if steps]
    cross = f'<div style="color:{_RED};font-size:1.4em;padding-left:1em">{CONFLICT}</div>'
    return f'<div style="margin:8px 0">{cross.join(sides)}</div>'


def _side(steps: Sequence[TrailStep]) -> str:
    return f'<div style="{_ROW}">{"<span>→</span>".join(map(_step, shortened(steps)))}</div>'


def _step(step: TrailStep) -> str:
    rows = [f"<b>{escape(step.name)}</b> <code>{escape(step.fact)}</code>"]
    if step.place is not None:
        rows.append(f'<small title="{escape(step.place.text)}">{escape(str(step.place))}</small>')
    if step.slip:
        rows.append(f'<span style="color:{_RED}">{_prose(step.slip)}</span>')
    border = f"2px solid {_RED}" if step.slip else f"1px solid {_GREY}"
    return f'<div style="{_BOX};border:{border}">{"<br>".join(rows)}</div>'
