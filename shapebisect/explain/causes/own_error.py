from collections.abc import Iterator

from shapebisect.explain.case import Case
from shapebisect.explain.diagnosis import Diagnosis, cause
from shapebisect.explain.mentions import what_the_variant_changes, where_it_fails
from shapebisect.explain.variants import passing, search
from shapebisect.model.report import Blame


@cause("own-error", turn="fallback")
def own_error(case: Case) -> Iterator[Diagnosis]:
    """Your own `assert` or `raise` fires, or your Python fails without any tensor op.

    Example:
        logits = torch.ones(3) * 90
        assert logits.max() < 50, "logits too large"

    Silent on:
        import json
        json.loads("{")
    """
    failure = case.failure
    if failure.kind != "exception" or failure.error in ("SystemExit", "ImportError", "ModuleNotFoundError"):
        return
    if case.raised_by_user:
        yield Diagnosis(
            case.in_compiled_code or case.raised_at,
            "your own check fails",
            Blame("user", "your own check fails"),
            passing=passing(case, "value", "finite", "dtype"),
        )
    elif case.raised_in_users_code and not case.operands and failure.phase in ("python", "data"):
        found = search(case)
        first = list(what_the_variant_changes(case, found))
        lines = [*first, where_it_fails(case)]
        blame = Blame("user", "an ordinary Python error in your code")
        finding = ("No tensor op failed: this is an ordinary Python error.",) if case.capture.trace else ()
        yield Diagnosis(*lines[0], blame, also=tuple(lines[1:]), passing=found.passing, findings=finding)
