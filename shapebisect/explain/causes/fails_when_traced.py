from collections.abc import Iterator
from dataclasses import replace

from shapebisect.explain.case import Case
from shapebisect.explain.diagnosis import Diagnosis, cause
from shapebisect.explain.mentions import kept_calls, where_it_fails
from shapebisect.explain.searched import searched
from shapebisect.explain.variants import search
from shapebisect.model.failure import Place
from shapebisect.model.report import Blame

_TOLD_TO_FAIL = ("Unsupported", "FailOnRecompileLimitHit", "RecompileError")


@cause("fails-when-traced")
def fails_when_traced(case: Case) -> Iterator[Diagnosis]:
    """Code fails under `torch.compile`, export or `jit`. PyTorch is blamed only once it has passed without.

    Example:
        a, b = torch.ones(3, requires_grad=True), torch.ones(3, requires_grad=True)
        first, second = torch.compile(lambda: (a.exp(), b.exp()), backend="aot_eager")()
        first.sum().backward()
        second.sum().backward()

    Silent on:
        torch.compile(lambda x: x + torch.ones(4), backend="eager")(torch.ones(3))
    """
    if case.failure.kind != "exception" or case.trace.eager_error is not None or case.raised_by_user:
        return
    tracer = case.tracer
    while_tracing = tracer != "torch.compile" or case.failure.phase == "compile"
    if not while_tracing and not (case.repro and "torch.compile" in case.repro.source):
        return
    plain = search(case, "backend", "wrapper")
    if plain.passing is None and (not while_tracing or tracer == "torch.jit"):
        return
    # What the message or a setting allows is nearer to what the user wants than to do without.
    has_a_setting = tracer != "torch.compile" or case.failure.error in _TOLD_TO_FAIL
    near = search(case, "region", "keyword", "type") if has_a_setting else plain
    found = near if near.passing else plain if plain.passing else search(case)
    stops = [where_it_fails(case)] if case.in_compiled_code and case.reduced is None else []
    # The traceback shows the tracer's call. What it does not show is which of the traced lines matter.
    stops += [it for it in kept_calls(case) if _is_in_a_model(case, it.at)]
    for diagnosis in searched(case, _blame(case, tracer, plain.passing is not None), found, stops):
        yield replace(diagnosis, findings=(*diagnosis.findings, *_what_was_asked(case)))


def _is_in_a_model(case: Case, place: Place | None) -> bool:
    statement = case.code.statement(place)
    return statement is not None and getattr(statement.scope.node, "name", "") in ("forward", "__init__")


def _blame(case: Case, tracer: str, passes_without: bool) -> Blame:
    if case.failure.error in _TOLD_TO_FAIL and tracer == "torch.compile":
        return Blame("unclear", "torch.compile was told to allow no graph break or recompile, and needs one")
    if (
        case.failure.error in (*_TOLD_TO_FAIL, "UserError", "GuardOnDataDependentSymNode")
        or tracer == "torch.jit"
    ):
        return Blame("unclear", f"{tracer} cannot trace this code as it was asked to")
    if passes_without:
        return Blame("torch", f"the code passes in eager mode, and fails under {tracer}")
    if case.failure.error in ("InductorError", "BackendCompilerFailed", "CppCompileError"):
        return Blame("torch", f"{tracer} traced the code, and then failed to generate its kernels")
    return Blame("unclear", f"it fails under {tracer}, and was not shown to pass without")


def _what_was_asked(case: Case) -> Iterator[str]:
    if case.failure.error == "Unsupported" and any(
        it.keyword("fullgraph") for it in case.code.calls("compile")
    ):
        yield "`fullgraph=True` makes an error of this graph break."
