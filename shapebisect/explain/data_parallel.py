"""Experiments on a repro that is only a use of `DistributedDataParallel`."""

from shapebisect.explain.case import Case
from shapebisect.failures.needs_group import InDataParallel
from shapebisect.model.report import Variant
from shapebisect.render.ranks import DataParallel


def use_in_repro(case: Case) -> DataParallel | None:
    if case.repro is None or not InDataParallel.claims(case.capture):
        return None
    return next((use for use in InDataParallel(case.capture).uses() if use.program == case.repro), None)


def if_it_passes(case: Case, use: DataParallel, condition: str) -> Variant | None:
    passes = case.trials is not None and case.trials.run(use.program).status == "passed"
    return Variant(use.program, condition) if passes else None
