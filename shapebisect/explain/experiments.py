"""Runs variants of the repro. Nothing is claimed to pass that did not."""

import contextlib
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import islice

from shapebisect.explain.case import Case, Change
from shapebisect.explain.resizing import thresholds
from shapebisect.explain.variants import changes_to
from shapebisect.failures.mismatch import difference
from shapebisect.model.failure import Place
from shapebisect.model.graph import Contrast, Graph
from shapebisect.model.outcome import Program
from shapebisect.model.report import Variant
from shapebisect.model.value import ONES, ZEROS
from shapebisect.reduce.trials import OutOfTime, Trials
from shapebisect.render.contrast import reference_side
from shapebisect.render.script import render

MOST_RUNS = 50
_OBJECTS_TO_VALUES = re.compile(r"(?i)zero|singular|positive|distribution|greater than|constraint|full rank")


@dataclass
class Results:
    passing: Variant | None = None
    cure: Change | None = None
    edited: tuple[Place, str] | None = None
    findings: list[str] = field(default_factory=list)


def experiment(case: Case, repro: Program, trials: Trials) -> Results:
    results = Results()
    with contextlib.suppress(OutOfTime):
        if case.reduced is not None:
            _vary_graph(case, case.reduced, trials, results)
        elif case.failure.kind != "mismatch":  # two formulas agree by chance on many inputs
            _vary_source(case, repro, trials, results)
    return results


def _vary_graph(case: Case, graph: Graph, trials: Trials, results: Results) -> None:
    limits = []
    for change, finding in thresholds(graph) if not case.trace.largest else ():
        if found := _first_passing([change], graph, case, trials):
            results.findings.append(finding)
            limits += found
    results.findings += _against_float64(graph, trials)
    changes = _distinct(graph, changes_to(case, graph))
    tried: list[Change] = []
    is_empty = any(not value.numel for value in graph.inputs)
    passed = [] if graph.contrast or is_empty else limits[:1]
    while not passed and len(tried) < MOST_RUNS and (batch := list(islice(changes, trials.jobs))):
        tried += batch
        passed = _first_passing(batch, graph, case, trials)
    if not passed:
        aspects = ", ".join(dict.fromkeys(change.aspect for change in tried))
        if tried and case.failure.phase != "python":
            results.findings.append(f"{_none_passes(len(tried))} What was changed: {aspects}.")
        return
    cure = results.cure = passed[0]
    results.passing = Variant(render(cure.graph).commented, cure.condition)
    if cure not in limits:
        results.findings.insert(0, f"Passes {cure.condition}.")


def _first_passing(changes: list[Change], repro: Graph, case: Case, trials: Trials) -> list[Change]:
    outcomes = trials.run_all([render(change.graph).program for change in changes])
    for change, outcome in zip(changes, outcomes, strict=True):
        if outcome.status == "passed":
            return [change]
        # Zeros were good enough to fail; once that is cured, the op may object to them.
        if not case.failure.matches(outcome) and _OBJECTS_TO_VALUES.search(outcome.message):
            still, cured = (trials.run(render(_without_zeros(it)).program) for it in (repro, change.graph))
            if case.failure.matches(still) and cured.status == "passed":
                condition = f"{change.condition}, with ones for the zeros"
                return [replace(change, graph=_without_zeros(change.graph), condition=condition)]
    return []


def _without_zeros(graph: Graph) -> Graph:
    zeros = [value for value in graph.inputs if value.fill == ZEROS and value.dtype != "bool"]
    return graph.with_values(*(replace(value, fill=ONES) for value in zeros))


def _against_float64(graph: Graph, trials: Trials) -> list[str]:
    """The size of a mismatch, beside the rounding error of the side that is taken to be right."""
    if graph.contrast is None or graph.contrast.kind in ("repeat", "training"):
        return []
    gap = difference(trials.run(render(graph).program))
    if graph.contrast.kind == "dtype":
        return [f"In the repro, the result is off by up to {gap:.3g} against float64."]
    right = reference_side(graph, graph.contrast)
    exactly = right.with_op(replace(right.by_id[right.raiser], kwargs=(("rtol", 0), ("atol", 0))))
    outcome = trials.run(render(replace(exactly, contrast=Contrast("dtype"))).program)
    rounding = 0.0 if outcome.status == "passed" else difference(outcome)
    sides = "one side is not finite" if gap == math.inf else f"the sides differ by up to {gap:.3g}"
    baseline = "" if rounding is None else f"; `expected` is within {rounding:.3g} of float64"
    return [f"In the repro, {sides}{baseline}."]


def _distinct(graph: Graph, changes: Iterator[Change]) -> Iterator[Change]:
    seen = {render(graph).program}
    for change in changes:
        program = render(change.graph).program
        if program not in seen:
            seen.add(program)
            yield change


def _vary_source(case: Case, repro: Program, trials: Trials, results: Results) -> None:
    from shapebisect.explain.source_variants import source_variants

    tried = 0
    for tried, variant in enumerate(islice(source_variants(repro), MOST_RUNS), 1):  # noqa: B007
        if trials.run(variant.program).status == "passed":
            results.passing = variant
            results.findings.append(f"Passes {variant.condition}.")
            lines = zip(repro.source.split("\n"), variant.program.source.split("\n"), strict=False)
            changed = next((number for number, (old, new) in enumerate(lines, 1) if old != new), 0)
            if changed in case.kept_lines:
                results.edited = case.kept_lines[changed], variant.condition
            return
    if tried:
        results.findings.append(_none_passes(tried))


def _none_passes(tried: int) -> str:
    return f"None of {tried} variants passes." if tried > 1 else "The one variant that was tried fails too."
