"""The size of a mismatch, beside the rounding error of the side that is taken to be right."""

import math
from dataclasses import replace

from shapebisect.failures.mismatch import difference
from shapebisect.model.graph import Contrast, Graph
from shapebisect.reduce.trials import Trials
from shapebisect.render.contrast import reference_side
from shapebisect.render.script import render


def against_float64(graph: Graph, trials: Trials) -> list[str]:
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
