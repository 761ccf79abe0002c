from collections.abc import Iterator

from shapebisect.explain.case import Case
from shapebisect.explain.diagnosis import Diagnosis, cause
from shapebisect.facts.imports import failed_import
from shapebisect.model.report import Blame


@cause("import-fails", turn="fallback")
def import_fails(case: Case) -> Iterator[Diagnosis]:
    """An import fails, which the environment may cause as well as the code.

    Example:
        import not_installed

    Silent on:
        from torch.nn import Linaer
    """
    if failed_import(case.capture) is None and case.failure.error not in (
        "ImportError",
        "ModuleNotFoundError",
    ):
        return
    findings = []
    if absent := case.symptoms.absent_module:
        findings.append(
            f"The interpreter that ran it finds no `{absent}`. "
            "Suggestion: install it there, or name another interpreter with --python."
        )
    blame = Blame("unclear", "an import fails, which the environment may cause as well as the code")
    yield Diagnosis(case.raised_at, "the import fails here", blame, findings=tuple(findings))
