"""Looks for the nearest variant of the repro that passes. Nothing is claimed to pass that did not."""

import contextlib
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import islice

from shapebisect.explain.case import Case
from shapebisect.explain.variants import autograd, settings, sizes, tensors
from shapebisect.explain.variants.change import Change
from shapebisect.explain.variants.rounding import against_float64
from shapebisect.facts.definitions import definitions_in
from shapebisect.facts.symptoms import Symptoms
from shapebisect.failures import kind_of
from shapebisect.model.failure import Place
from shapebisect.model.graph import Graph
from shapebisect.model.outcome import Program
from shapebisect.model.report import Variant
from shapebisect.model.value import ONES, ZEROS
from shapebisect.reduce.trials import OutOfTime, Trials
from shapebisect.render.script import render

MOST_RUNS = 50

Family = Callable[[Case, Graph], Iterator[Change]]
_AIMED: tuple[Family, ...] = (
    settings.same_setting,
    settings.nearest_name,
    settings.lighter_backend,
    autograd.corrected_gradient,
    autograd.completed_gradients,
    autograd.detached,
    autograd.without_grad,
    autograd.graph_kept,
    autograd.as_asked,
    autograd.out_of_place,
    settings.advised_keyword,
    tensors.other_values,
    partial(tensors.any_values, odd_only=True),
    tensors.plain_tensors,
    settings.separate_arguments,
    settings.number_as_tensor,
)
"""Each of these undoes something that the reduction could not remove, or that the message speaks of."""
_SIZES: tuple[Family, ...] = (sizes.equal_sizes, sizes.other_sizes, sizes.other_ranks)
_SETTINGS: tuple[Family, ...] = (settings.plain_attention, tensors.other_dtype, settings.default_settings)


@dataclass
class Search:
    passing: Variant | None = None
    change: Change | None = None
    """What passed, if the repro is a graph."""
    edited: Place | None = None
    """The user's line whose change passed, if the repro is their source."""
    findings: list[str] = field(default_factory=list)


def passing(case: Case, *aspects: str) -> Variant | None:
    return search(case, *aspects).passing


def search(case: Case, *aspects: str, sparing: Collection[int] = ()) -> Search:
    """Tries the changes of these aspects, or all, the likeliest cure first. It spares some values and ops."""
    if case.control is not None and not aspects:
        return Search(passing=case.control[0], edited=case.control[1])
    found = Search()
    if case.trials is None or case.repro is None:
        return found
    with contextlib.suppress(OutOfTime):
        if case.reduced is not None:
            _vary_graph(case, case.reduced, case.trials, aspects, sparing, found)
        elif case.failure.kind != "mismatch" or aspects:  # two formulas agree by chance on many inputs
            _vary_source(case, case.repro, case.trials, aspects, found)
    return found


def _changes(case: Case, graph: Graph) -> Iterator[Change]:
    if graph.contrast is None and case.failure.kind == "mismatch":
        # Two formulas agree by chance on many inputs, so other sizes or values would show nothing.
        yield from tensors.plain_tensors(case, graph)
        yield from settings.other_conventions(graph)
        if case.failure.error == "GradcheckError":
            yield from autograd.moved_grad(case, graph)
        return
    # With a square weight, a transposed gradient has the right shape, and is still wrong.
    sized = () if case.in_backward and definitions_in(graph) else _SIZES
    middle = (*sized, *_SETTINGS) if case.symptoms.is_about_sizes else (*_SETTINGS, *sized)
    for family in (*_AIMED, *middle, autograd.moved_grad, tensors.any_values):
        yield from family(case, graph)


def _vary_graph(
    case: Case,
    graph: Graph,
    trials: Trials,
    aspects: Collection[str],
    sparing: Collection[int],
    found: Search,
) -> None:
    change = None if aspects else _measure(case, graph, trials, found)
    wanted = (it for it in _changes(case, graph) if not aspects or it.aspect in aspects)
    changes = _distinct(graph, (it for it in wanted if it.value not in sparing))
    tried: list[Change] = []
    while change is None and len(tried) < MOST_RUNS and (batch := list(islice(changes, trials.jobs))):
        tried += batch
        change = _first_passing(batch, graph, case, trials)
    if change is not None:
        found.change, found.passing = change, Variant(render(change.graph).commented, change.condition)
    elif tried and case.failure.phase != "python":
        changed = ", ".join(dict.fromkeys(it.aspect for it in tried))
        found.findings.append(f"{_none_passes(len(tried))} What was changed: {changed}.")


def _measure(case: Case, graph: Graph, trials: Trials, found: Search) -> Change | None:
    """Notes each size from which it fails and the size of a mismatch. One size less is a passing variant."""
    limits = []
    if not case.symptoms.is_out_of_memory:
        for change, finding in sizes.thresholds(graph):
            if passed := _first_passing([change], graph, case, trials):
                found.findings.append(finding)
                limits.append(passed)
    found.findings += against_float64(graph, trials)
    is_empty = any(not value.numel for value in graph.inputs)
    return limits[0] if limits and not graph.contrast and not is_empty else None


def _first_passing(changes: list[Change], repro: Graph, case: Case, trials: Trials) -> Change | None:
    outcomes = trials.run_all([render(change.graph).program for change in changes])
    for change, outcome in zip(changes, outcomes, strict=True):
        if outcome.status == "passed":
            return change
        # Zeros were good enough to fail; once that is cured, the op may object to them.
        if not kind_of(case.capture).matches(outcome) and Symptoms(outcome.message).is_about_values:
            still, cured = (trials.run(render(_without_zeros(it)).program) for it in (repro, change.graph))
            if kind_of(case.capture).matches(still) and cured.status == "passed":
                condition = f"{change.condition}, with ones for the zeros"
                return replace(change, graph=_without_zeros(change.graph), condition=condition)
    return None


def _without_zeros(graph: Graph) -> Graph:
    zeros = [value for value in graph.inputs if value.fill == ZEROS and value.dtype != "bool"]
    return graph.with_values(*(replace(value, fill=ONES) for value in zeros))


def _distinct(graph: Graph, changes: Iterator[Change]) -> Iterator[Change]:
    seen = {render(graph).program}
    for change in changes:
        program = render(change.graph).program
        if program not in seen:
            seen.add(program)
            yield change


def _vary_source(case: Case, repro: Program, trials: Trials, aspects: Collection[str], found: Search) -> None:
    from shapebisect.explain.variants.source import source_variants  # libcst is slow to import

    variants = islice(source_variants(repro, aspects or None), MOST_RUNS)
    tried = 0
    for variant in variants:
        tried += 1
        if trials.run(variant.program).status == "passed":
            lines = zip(repro.source.split("\n"), variant.program.source.split("\n"), strict=False)
            changed = next((number for number, (old, new) in enumerate(lines, 1) if old != new), 0)
            found.passing, found.edited = variant, case.kept_lines.get(changed)
            return
    if tried:
        found.findings.append(_none_passes(tried))


def _none_passes(tried: int) -> str:
    return f"None of {tried} variants passes." if tried > 1 else "The one variant that was tried fails too."
