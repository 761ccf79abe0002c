"""Tries edits along the trails of a conflict, and keeps those that get past the failure."""

import ast
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

from shapebisect.explain.conflict.demands import (
    Conflict,
    channels_taken,
    probes_of,
    row_size,
    table_size,
    takes_classes,
)
from shapebisect.explain.conflict.overrides import Translator
from shapebisect.explain.conflict.replay import Baseline, Effect, Fact, Overrides, replay
from shapebisect.explain.conflict.slice import FAULT, Cell, Slice
from shapebisect.explain.edits import changes_at
from shapebisect.explain.edits.site import Change, Site
from shapebisect.explain.edits.surroundings import Surroundings
from shapebisect.facts.source import span_of
from shapebisect.facts.symptoms import Symptoms
from shapebisect.model.edit import Edit
from shapebisect.model.failure import Failure, gist
from shapebisect.reduce.trials import Trials

NEAR_SITES = 150
SECONDS_TO_PROPOSE, SECONDS_TO_REPLAY = 5.0, 6.0
"""Of the processor's time, so that a busy machine gives the same answer."""


@dataclass(frozen=True, eq=False)
class Cure:
    """An edit with which the failing op passed."""

    site: Site
    change: Change
    edit: Edit
    effect: Effect
    overrides: Overrides

    @property
    def rebuilt_layers(self) -> list[str]:
        return [name for name in self.effect.facts if name.startswith("_m")]


@dataclass(frozen=True, eq=False)
class Search:
    piece: Slice
    baseline: Baseline
    conflict: Conflict
    trials: Trials
    reach: int
    """How many of the later statements ran once the failing op was given operands that it takes."""

    @staticmethod
    def begin(piece: Slice, failure: Failure, symptoms: Symptoms, trials: Trials) -> "Search | None":
        """None unless the replay fails as the program did."""
        if FAULT not in piece.cells:
            return None
        probes = [it for it in probes_of(piece, symptoms.numbers) if it.overrides(piece)]
        if not symptoms.is_about_dtypes and not piece.is_check:  # a cast may pass by changing the values
            probes = [it for it in probes if it.aspect != "dtype"]
        baseline, effects = replay(
            piece, [it.overrides(piece) for it in probes], trials, SECONDS_TO_REPLAY, True
        )
        if baseline is None or baseline.error is None or baseline.error[0] != piece.cells[FAULT].expected:
            return None
        if not piece.is_check and gist(baseline.error[1])[:20] != gist(failure.message)[:20]:
            return None
        compared = (
            [baseline.facts.get(name) for name in baseline.feeding(FAULT)[:12]]
            if piece.is_check or symptoms.wants_a_multiple
            else []
        )
        items = (it for fact in compared for it in (fact if isinstance(fact, tuple) else (fact,)))
        numbers = {*symptoms.numbers, *(it for it in items if type(it) is int)}
        passed = tuple(probes[at] for at in effects)
        operands = piece.graph.tensors(piece.fault.inputs) if piece.fault else []
        conflict = Conflict(
            passed,
            frozenset(numbers),
            table_size(piece, passed),
            takes_classes(piece),
            row_size(piece),
            tuple(it.shape or () for it in operands),
            channels_taken(piece),
            symptoms.wants_a_multiple and not operands,
        )
        reach = max((len(it.runs) for it in effects.values()), default=0)
        return Search(piece, baseline, conflict, trials, reach)

    def only_moves_the_error(self, cure: Cure) -> bool:
        return len(cure.effect.runs) < self.reach

    @cached_property
    def cells_of(self) -> dict[ast.AST, list[Cell]]:
        """For each expression of the user's: a cell for each time that it ran."""
        found: dict[ast.AST, list[Cell]] = {}
        for name, cell in self.piece.cells.items():
            if name.startswith("_t") and cell.term.node is not None:
                found.setdefault(cell.term.node, []).append(cell)
        return found

    @cached_property
    def on_the_way(self) -> dict[ast.AST, Cell]:
        """The expressions that the failure depends on, the nearest first."""
        found: dict[ast.AST, Cell] = {}
        for name in self.baseline.feeding(FAULT):
            cell = self.piece.cells[name]
            if name.startswith("_t") and cell.term.node is not None:
                found.setdefault(cell.term.node, cell)
        return found

    @cached_property
    def facts(self) -> dict[ast.AST, Fact]:
        cells = {**{node: cells[-1] for node, cells in self.cells_of.items()}, **self.on_the_way}
        return {
            node: self.baseline.facts[it.name] for node, it in cells.items() if it.name in self.baseline.facts
        }

    @cached_property
    def around(self) -> Surroundings:
        return Surroundings(self.piece.resolver)

    @cached_property
    def _tried(self) -> set[object]:
        return set()

    def sites(self, is_wide: bool) -> list[Site]:
        """A check is never loosened. Tensors that are far away come last: they take most of the time."""
        checked = set(ast.walk(self.piece.checked)) if self.piece.checked else set()
        cells = {**self.piece.open_calls(self.cells_of), **self.on_the_way}
        sites = [
            Site(node, cell, self.facts, self.conflict, self.around, is_wide)
            for node, cell in cells.items()
            if node not in checked
        ]
        further = sorted(
            sites[NEAR_SITES:], key=lambda it: bool(it.tensor and self.baseline.uses[it.cell.name])
        )
        return [*sites[:NEAR_SITES], *further]

    def cures(self, is_wide: bool) -> list[Cure]:
        """Of the edits that no earlier call has tried."""
        translator = Translator(self.piece, self.cells_of, set(self.baseline.feeding(FAULT)))
        deadline = time.process_time() + SECONDS_TO_PROPOSE
        proposed: dict[tuple[tuple[str, str], ...], list[tuple[Site, Change]]] = {}
        for site in self.sites(is_wide):
            if time.process_time() > deadline:
                break
            for change in self._new_changes(site):
                if overrides := translator.overrides(change):
                    if len(change.rewrites) == 1:  # a call that only changes places still runs
                        overrides = self.piece.bypassing(site.cell, overrides)
                    proposed.setdefault(tuple(overrides.items()), []).append((site, change))
        plans = list(proposed)
        _, effects = replay(self.piece, [dict(it) for it in plans], self.trials, SECONDS_TO_REPLAY)
        return [
            self._cure(site, change, effect, dict(plans[at]))
            for at, effect in effects.items()
            for site, change in proposed[plans[at]]
        ]

    def _cure(self, site: Site, change: Change, effect: Effect, overrides: Overrides) -> Cure:
        if FAULT in overrides:  # it calls something else, so the rest of the failing call cannot fail
            effect = replace(effect, runs=effect.runs | self.piece.later_inside(site.cell))
        edit = site.index.edit(site.key_of(change), change.splices)
        return Cure(site, change, edit, effect, overrides)

    def _new_changes(self, site: Site) -> Iterator[Change]:
        for change in changes_at(site):
            splices = tuple((span_of(where), text) for where, text in change.splices)
            # What such an edit does to a tensor is guessed anew for each tensor.
            identity = (site.key_of(change), splices, site.node if change.is_inferred else None)
            if identity not in self._tried:
                self._tried.add(identity)
                yield change
