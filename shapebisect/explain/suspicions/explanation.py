"""Suspicions as the explanation of a failure: one that `--fail-on` made, or the script's own check."""

import contextlib
from dataclasses import replace

from shapebisect.explain.case import Case
from shapebisect.explain.rank import MOST_LINES
from shapebisect.model.graph import Graph
from shapebisect.model.report import Blame, Report, Variant
from shapebisect.model.suspicion import Suspicion
from shapebisect.reduce.trials import OutOfTime, Trials
from shapebisect.render.script import render


def explained_by(suspicions: list[Suspicion], report: Report, case: Case, trials: Trials | None) -> Report:
    lines = tuple(suspicion.line for suspicion in suspicions)
    is_own_check = case.failure.kind != "suspicion"
    reason = "its own check fails, and" if is_own_check else "it raises nothing, but"
    passing = _cured(suspicions[0], case.reduced, trials) if case.reduced and trials else None
    return replace(
        report,
        blame=Blame("user", f"{reason} the run shows {', '.join(dict.fromkeys(it.code for it in lines))}"),
        code=lines[0].code,
        lines=lines[:MOST_LINES],
        proposals=tuple(line for line in lines if line.edit),
        passing=passing,
        findings=(f"Passes {passing.condition}.",) if passing else (),
    )


def _cured(suspicion: Suspicion, repro: Graph, trials: Trials) -> Variant | None:
    cure = suspicion.demonstrate().cure if suspicion.demonstrate else None
    if cure is not None:
        script = render(cure.apply(repro))
        with contextlib.suppress(OutOfTime):
            if trials.run(script.program).status == "passed":
                return Variant(script.program, cure.condition)
    return None
