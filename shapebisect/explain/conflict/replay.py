"""Sends a slice and some changes to the user's interpreter, and reads what came of them."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, TypeAlias

from shapebisect.explain.conflict.slice import FAULT, Slice
from shapebisect.model.outcome import NOTES, Program
from shapebisect.model.value import Shape
from shapebisect.reduce.trials import Trials

LARGE_STEP = 3_000_000
"""With more elements than this in all, the replay checks large ops and does not compute them."""
_SOURCE = f"from replay import main\n\nmain('plan.json', {NOTES!r})\n"

Overrides: TypeAlias = Mapping[str, str]
"""A new text for each of some cells."""


@dataclass(frozen=True)
class TensorFact:
    shape: Shape
    dtype: str


@dataclass(frozen=True)
class Other:
    """A dtype or slice by its text, and any other object by the name of its class."""

    text: str


Fact: TypeAlias = "TensorFact | Other | tuple[Fact, ...] | bool | int | float | str | None"


def tensors_in(fact: Fact) -> Iterator[TensorFact]:
    if isinstance(fact, TensorFact):
        yield fact
    elif isinstance(fact, tuple):
        for item in fact:
            yield from tensors_in(item)


@dataclass(frozen=True)
class Baseline:
    """The replay with no change."""

    error: tuple[str, str] | None
    facts: Mapping[str, Fact]
    """Of each cell that did not fail."""
    marks: Mapping[str, list[str]]
    uses: Mapping[str, list[str]]

    def feeding(self, cell: str) -> list[str]:
        """A cell and all that it is computed from, the nearest first."""
        found, seen = [cell], {cell}
        for name in found:
            found += [it for it in self.uses.get(name, ()) if it not in seen]
            seen.update(self.uses.get(name, ()))
        return found


@dataclass(frozen=True)
class Effect:
    """What a change that gets past the failure does."""

    facts: Mapping[str, Fact]
    """Of each cell that comes out differently."""
    marks: Mapping[str, list[str]]
    """`scramble`, `broadcast`, `overrun` or `warned`, for each cell whose marks differ."""
    runs: frozenset[str]
    """The statements after the failure that pass."""


def replay(
    piece: Slice, changes: Sequence[Overrides], trials: Trials, seconds: float, with_facts: bool = False
) -> tuple[Baseline | None, dict[int, Effect]]:
    """The effects are by the number of the change. Changes not reached in `seconds` have none."""
    elements = sum(value.numel for value in _tensors_of(piece))
    plan = {
        "cells": [[cell.name, cell.texts, cell.expected] for cell in piece.cells.values()],
        "spare": piece.spare,
        "fault": FAULT,
        "later": piece.later,
        "changes": changes,
        "seconds": seconds,
        "wants_facts": with_facts,
        "is_large": elements > LARGE_STEP,
        "most_bytes": (2 << 30) + 32 * elements,
    }
    files = (*_driver(), ("plan.json", json.dumps(plan).encode()), *piece.spelling.files.items())
    notes = (
        trials.with_timeout(max(trials.timeout, 10 * seconds))
        .run(Program(_SOURCE, files, confined=True))
        .notes
    )
    answers = [json.loads(line) for line in notes.split(b"\n")[:-1]]
    if not answers:
        return None, {}
    first = answers[0]
    error = (first["error"][0], first["error"][1]) if first["error"] else None
    baseline = Baseline(error, _facts(first.get("facts", {})), first.get("marks", {}), first.get("uses", {}))
    return baseline, {
        it["change"]: Effect(_facts(it["facts"]), it["marks"], frozenset(it["runs"])) for it in answers[1:]
    }


def _tensors_of(piece: Slice) -> list[Any]:
    ops = [cell.op for cell in piece.cells.values() if cell.op is not None]
    graph = piece.graph
    return list({it.id: it for op in ops for it in (*graph.reads(op), *graph.tensors(op.outputs))}.values())


@cache
def _driver() -> tuple[tuple[str, bytes], ...]:
    folder = Path(__file__).parents[2] / "probe" / "replay"
    return tuple((f"replay/{path.name}", path.read_bytes()) for path in sorted(folder.glob("*.py")))


def _facts(given: Mapping[str, Any]) -> dict[str, Fact]:
    return {name: _fact(it) for name, it in given.items()}


def _fact(given: Any) -> Fact:
    if isinstance(given, list):
        return tuple(map(_fact, given))
    if isinstance(given, dict):
        return (
            Other(given["other"]) if "other" in given else TensorFact(tuple(given["shape"]), given["dtype"])
        )
    fact: Fact = given
    return fact
