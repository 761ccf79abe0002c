from collections.abc import Iterator
from dataclasses import replace

from shapebisect.explain.blame import blame_for
from shapebisect.explain.case import Case
from shapebisect.explain.diagnosis import Diagnosis, Mention, cause
from shapebisect.explain.experiments import Results, experiment
from shapebisect.explain.findings import findings_of
from shapebisect.explain.lines import lines_of


@cause("ranked-clues", fallback=True)
def ranked_clues(case: Case) -> Iterator[Diagnosis]:
    """The rules that have no diagnosis of their own yet."""
    results = experiment(case, case.repro, case.trials) if case.trials and case.repro else Results()
    case = replace(case, cure=results.cure, edited=results.edited)
    blame = blame_for(case)
    first, *others = [Mention(line.place, line.why) for line in lines_of(case, blame)] or [Mention(None, "")]
    findings = (*findings_of(case), *results.findings)
    yield Diagnosis(*first, blame, also=tuple(others), passing=results.passing, findings=findings)
