"""Runs variants of the repro. Nothing is claimed to pass that did not."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice

from shapebisect.explain.evidence import Change, Evidence
from shapebisect.explain.resizing import thresholds
from shapebisect.explain.variants import changes_to
from shapebisect.model.graph import Graph
from shapebisect.model.outcome import Program
from shapebisect.model.report import Variant
from shapebisect.reduce.trials import OutOfTime, Trials
from shapebisect.render.script import render

MOST_RUNS = 50


@dataclass
class Results:
    passing: Variant | None = None
    cure: Change | None = None
    findings: list[str] = field(default_factory=list)


def experiment(evidence: Evidence, repro: Program, trials: Trials) -> Results:
    results = Results()
    with contextlib.suppress(OutOfTime):
        if evidence.reduced is not None:
            _vary_graph(evidence, evidence.reduced, trials, results)
        else:
            _vary_source(repro, trials, results)
    return results


def _vary_graph(evidence: Evidence, graph: Graph, trials: Trials, results: Results) -> None:
    limits = []
    for change, finding in thresholds(graph) if not evidence.trace.largest else ():
        if trials.run(render(change.graph).program).status == "passed":
            results.findings.append(finding)
            limits.append(change)
    changes = _distinct(graph, changes_to(evidence, graph))
    tried: list[Change] = []
    passed = [] if graph.contrast else limits[:1]
    while not passed and len(tried) < MOST_RUNS and (batch := list(islice(changes, trials.jobs))):
        outcomes = trials.run_all([render(change.graph).program for change in batch])
        tried += batch
        passed = [change for change, it in zip(batch, outcomes, strict=True) if it.status == "passed"][:1]
    if not passed:
        aspects = ", ".join(dict.fromkeys(change.aspect for change in tried))
        if tried and evidence.failure.phase != "python":
            results.findings.append(f"None of {len(tried)} variants passes. They changed: {aspects}.")
        return
    cure = results.cure = passed[0]
    results.passing = Variant(render(cure.graph).commented, cure.condition)
    if cure not in limits:
        results.findings.insert(0, f"Passes {cure.condition}.")


def _distinct(graph: Graph, changes: Iterator[Change]) -> Iterator[Change]:
    seen = {render(graph).program}
    for change in changes:
        program = render(change.graph).program
        if program not in seen:
            seen.add(program)
            yield change


def _vary_source(repro: Program, trials: Trials, results: Results) -> None:
    from shapebisect.explain.source_variants import source_variants

    tried = 0
    for tried, variant in enumerate(islice(source_variants(repro), MOST_RUNS), 1):  # noqa: B007
        if trials.run(variant.program).status == "passed":
            results.passing = variant
            results.findings.append(f"Passes {variant.condition}.")
            return
    if tried:
        results.findings.append(f"None of {tried} variants passes.")
