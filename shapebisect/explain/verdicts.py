"""Whose bug it is when a library raises: that turns on who raised, and about what."""

from shapebisect.explain.case import Case
from shapebisect.model.graph import Op
from shapebisect.model.report import Blame


def on_rejected_input(case: Case) -> Blame | None:
    """The verdict if the error is about what the user's code gave a library; None if nothing shows that."""
    failure, fault, symptoms = case.failure, case.fault, case.symptoms
    if failure.kind != "exception" or case.raised_by_user or case.raised_at is None:
        return None
    if case.trace.eager_error is not None:
        return Blame("user", f"the code fails without {case.tracer} too")
    if (
        case.in_backward
        or failure.phase == "compile"
        or failure.error.endswith(("ImportError", "NotFoundError"))
    ):
        return None
    if symptoms.cites_the_tracker:
        return Blame("unclear", "PyTorch's message points to a limit that it knows of")
    is_complex = any("complex" in it.dtype for it in case.operands)
    is_a_gap = is_complex or (failure.error == "NotImplementedError" and not symptoms.names_a_rank)
    if symptoms.is_unsupported and is_a_gap:
        return Blame("unclear", "the op says that it does not support this input")
    if any(it.sparse or it.dtype.startswith("q") for it in case.operands) and not symptoms.is_about_sizes:
        return Blame("unclear", "the op may have no support for this kind of tensor")
    what = case.called(fault) if fault is not None else case.owners_name
    rejects = Blame(
        "user", f"{what} {'warns about' if case.is_warning else 'rejects'} what your code gives it"
    )
    if case.traceback.ends_in_a_check and not case.raised_in_users_code:
        return rejects
    if (
        fault is None
        or failure.phase == "backward"
        or not (case.operands or case.traceback.last_package or fault.form == "call")
    ):
        return None
    if not case.has_repro:
        return Blame("unclear", "no op was shown to fail alone")
    if case.raised_in_users_code or _is_about_its_input(case, fault):
        return rejects
    return Blame("unclear", f"it fails inside {what}, and nothing shows that its input is at fault")


def _is_about_its_input(case: Case, fault: Op) -> bool:
    """For an op that runs others: whether the message speaks of a size, type or value that it was given."""
    symptoms, read = case.symptoms, case.graph.reads(fault)
    build = case.graph.build_of(fault)
    given = {it for it in (*fault.nodes, *(build.nodes if build else ())) if isinstance(it, int)}
    sizes = {size for it in read for size in (*(it.shape or ()), it.numel, len(it.shape or ()))}
    dtypes = {it.dtype for it in read}
    if symptoms.dtypes_differ and len(dtypes) == 1:  # the other is of a tensor that the user never saw
        return False
    if (shared := symptoms.numbers & (given | sizes)) and (symptoms.is_about_sizes or max(shared) > 1):
        return True
    if symptoms.names_dtypes:
        return len(dtypes) > 1 or not any("float" in it for it in dtypes) or dtypes == {"float32"}
    return (
        symptoms.names_a_rank
        or symptoms.is_about_range
        or symptoms.is_about_values
        or symptoms.is_about_devices
        or symptoms.wrong_kind_of_object
        or symptoms.is_about_arguments
        or bool(symptoms.advised_keywords)
    )
