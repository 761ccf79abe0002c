"""Whose bug it is. The first rule that knows decides; `unclear` is better than a wrong verdict."""

import re

from shapebisect.explain.case import Case
from shapebisect.facts.imports import failed_import
from shapebisect.facts.sizes import TINY
from shapebisect.model.graph import Graph
from shapebisect.model.report import Blame
from shapebisect.model.value import CONTIGUOUS
from shapebisect.render.expressions import spell

_REFUSAL = re.compile(
    r"too large|too big|cannot exceed|not (yet )?implemented|Could not run '|does not currently support"
    r"|not yet supported"
)
_WRONG_DTYPE = re.compile(r"not implemented for '?(Bool|Byte|Char|Short|Int|Long|Float|Double)\b")
_FROM_A_BACKEND = re.compile(
    r"MKL|DFTI|DNNL|could not (create|execute) a primitive|CUFFT_|illegal memory access|map::at|vector::"
    r"|_STATUS_(INTERNAL|EXECUTION|BAD_PARAM|NOT_SUPPORTED)|invalid configuration argument|bad_optional"
    r"|[Pp]lease (report|file|open) (a|an) (bug|issue)"
)
_CHECK_ERRORS = ("ValueError", "TypeError", "RuntimeError", "KeyError", "IndexError")
_UNSUPPORTED = re.compile(r"(?i)not support|unsupported")
_STATE_ERRORS = (
    "second time",
    "does not require grad",
    "only for scalar outputs",
    "not have been used in the graph",
)
_FAST_PATH_KEYWORDS = ("fused", "foreach", "need_weights", "enable_nested_tensor", "inplace", "out")


def _owner(case: Case) -> str:
    """Whose code the failing op runs."""
    if case.fault is not None:
        return case.fault.package
    packages = re.findall(r"(?:site|dist)-packages[/\\](\w+)", case.failure.traceback)
    return str(packages[-1]) if packages else "unclear"


def _named(party: str) -> str:
    return {"torch": "PyTorch", "user": "your own code"}.get(party, party)


def _is_plain(graph: Graph) -> bool:
    ordinary = ("float32", "float64", "int64", "bool")
    tensors = all(
        it.dtype in ordinary and it.layout == CONTIGUOUS and max((*(it.shape or ()), 0)) <= TINY
        for it in graph.inputs
    )
    return tensors and not any(op.role == "wrapped" or op.regions for op in graph.ops)


def wrong_result(case: Case) -> Blame | None:
    if case.failure.kind != "mismatch":
        return None
    contrast, fault = case.reduced and case.reduced.contrast, case.fault
    if case.failure.error == "GradcheckError" and fault is not None and fault.body is not None:
        inside = [op for op in case.trace.graph.ops if op.scope == fault.body.scope and op.role == "function"]
        if inside and all(
            "64" in value.dtype or "128" in value.dtype for value in case.operands if value.requires_grad
        ):
            return Blame(
                inside[0].package,
                "the backward that was written for this Function disagrees with its forward",
            )
    if not contrast and case.reduced and case.failure.error != "GradcheckError" and _is_plain(case.reduced):
        return Blame(
            "user", "the two sides differ even on tiny, plain inputs, so they are different formulas"
        )
    if not contrast:
        return Blame(
            "unclear", "the two sides are computed by different code, and either may be the wrong one"
        )
    if contrast.kind == "repeat":
        return Blame("user", "dropout is on, and draws other random numbers at each call")
    if contrast.kind == "training":
        return Blame("user", "one side runs in training mode and the other in eval mode")
    if contrast.kind == "keyword" and contrast.name not in _FAST_PATH_KEYWORDS:
        return Blame("user", f"the two sides are given different values of `{contrast.name}`")
    if contrast.kind == "regions" and fault and any("autocast" in spell(region) for region in fault.regions):
        return Blame("unclear", "one side runs under autocast, which lowers precision on purpose")
    setting = {"keyword": f"`{contrast.name}`", "regions": "the grad mode", "compile": "compilation"}
    return Blame(
        _owner(case),
        f"{setting.get(contrast.kind, f'the {contrast.kind}')} must not change the result, and it does",
    )


def made_nan(case: Case) -> Blame | None:
    if case.failure.kind != "nan":
        return None
    if case.trace.nan_input is not None:
        return Blame("user", "the NaN came in with the data")
    if case.fault is None:
        return Blame("unclear", "the op that made the NaN was not found")
    if case.fault.role in ("wrapped", "layer") or case.fault.package not in ("torch", "user"):
        return Blame("unclear", "the NaN is born inside a fused op, from inputs that hold none")
    return Blame("user", "the op was given values for which its result, or its derivative, is not defined")


def died_or_hung(case: Case) -> Blame | None:
    kind, fault = case.failure.kind, case.fault
    if kind not in ("signal", "hang"):
        return None
    if fault is None or (case.reduced is None and (kind == "hang" or not case.kept_lines)):
        return Blame("unclear", "no op was shown to do this alone")
    if kind == "hang" and case.reduced and any(value.numel > 1 << 12 for value in case.reduced.inputs):
        return Blame("unclear", "the op may only be slow at this size")
    if kind == "hang":
        return Blame(fault.package, "an op on such small inputs should return or raise")
    return Blame(fault.package, "no input should make an op kill the process")


def internal_assert(case: Case) -> Blame | None:
    if "INTERNAL ASSERT FAILED" not in case.message:
        return None
    owner = _owner(case)
    if owner in ("torch", "unclear"):
        return Blame("torch", "an internal assert fired, where bad input should get a clear error")
    return Blame(owner, f"the internal assert is in {_named(owner)}, whatever its message says of PyTorch")


def leaked_error(case: Case) -> Blame | None:
    if _FROM_A_BACKEND.search(case.message) and case.reduced is not None:
        return Blame(
            _owner(case), "an internal error leaked out, where the input should work or get a clear error"
        )
    return None


def compiler(case: Case) -> Blame | None:
    if case.trace.eager_error is not None:
        return Blame("user", "the code fails without torch.compile too")
    if case.cure is not None and case.cure.aspect == "backend" and not _REFUSAL.search(case.message):
        return Blame("torch", "the code runs in eager mode, and fails once it is compiled")
    if case.failure.phase != "compile":
        return None
    if case.failure.error in ("Unsupported", "UserError", "FailOnRecompileLimitHit", "RecompileError"):
        return Blame("unclear", "torch.compile was told to allow no graph break or recompile, and needs one")
    return Blame("torch", "the code runs in eager mode, and torch.compile fails on it")


def refusal(case: Case) -> Blame | None:
    if re.search(r"not implemented for '?Complex", case.message):
        return Blame("unclear", "the op has no kernel for complex numbers, and may have no meaning for them")
    if (
        _REFUSAL.search(case.message)
        and not _WRONG_DTYPE.search(case.message)
        and case.failure.phase != "python"
    ):
        return Blame(_owner(case), f"the input is valid, and {_named(_owner(case))} refuses it")
    return None


def users_state(case: Case) -> Blame | None:
    if case.failure.phase != "backward":
        return None
    fault = case.fault
    if case.writers:
        if case.writers[0].by_library and case.writers[0].role != "step":
            return Blame("unclear", "a library's in-place op changed a tensor that backward needed")
        return Blame("user", "your code changed a tensor in place that backward needed")
    if case.failure.error == "CheckpointError":
        return Blame("user", "the checkpointed function does other work when it is run again")
    if "second time" in case.message:
        return Blame("user", "an earlier backward of yours had freed this part of the graph")
    if case.trace.in_backward or (
        fault is not None and (fault.package == "user" or fault.name == "register_hook")
    ):
        return Blame("user", "the backward code that fails is your own")
    if any(words in case.message for words in _STATE_ERRORS) or "returned nan values" in case.message:
        return Blame("user", "autograd's own check did its job")
    return None


def backward_rejects(case: Case) -> Blame | None:
    if case.failure.phase != "backward":
        return None
    reduced = case.reduced
    shown_by_source = case.kept_lines and "inplace" not in case.message
    if reduced is None and not (shown_by_source and (case.in_backward or not case.capture.trace)):
        return Blame("unclear", "it fails in backward, and no repro shows which op's backward is at fault")
    if case.capture.trace and not case.in_backward:
        return Blame("user", "backward's check of its arguments did its job")
    if reduced is not None and any(
        op.name == "register_hook" or (op.writes and op.was) for op in reduced.ops
    ):
        return Blame("unclear", "it fails in backward, and needs a hook or an in-place op of yours to do so")
    owner = _owner(case)
    return Blame(owner, f"forward accepted these inputs, and {_named(owner)}'s own backward did not")


def plain_python(case: Case) -> Blame | None:
    failure = case.failure
    if failure.phase != "python" and (case.fault is not None or failure.phase != "data"):
        return None
    if len(set(case.trace.item_forms)) > 1:
        return Blame("user", "the dataset gives items of different types, which cannot be collated")
    missing = case.capture.missing
    if missing is not None and failure.stack and (missing.nearest or failure.error == "ImportError"):
        return Blame("user", f"the {missing.kind} that your code asks for does not exist")
    if failed_import(case.capture) is not None:
        return Blame("unclear", "an import fails, which the environment may cause as well as the code")
    last_file = re.findall(r'^  File "(.*)", line', failure.traceback, re.M)[-1:]
    in_users_code = bool(failure.stack) and not any("-packages" in file for file in last_file)
    on_purpose = re.search(r"^    raise \w.*\n(?!  File )", failure.traceback.rpartition("  File ")[2], re.M)
    if on_purpose and failure.stack and not in_users_code and failure.error in _CHECK_ERRORS:
        return Blame("user", "a library's check of what it was given did its job")
    if failure.error in ("SystemExit", "ImportError", "ModuleNotFoundError") or not (
        in_users_code or case.fault
    ):
        return Blame("unclear", "it is raised outside your code, and by no tensor op")
    return Blame("user", "an ordinary Python error in your code")


def input_check(case: Case) -> Blame | None:
    failure = case.failure
    if case.trace.largest or "out of memory" in case.message:
        return Blame("user", "the program asks for more memory than there is")
    if (
        _UNSUPPORTED.search(case.message)
        and failure.phase == "forward"
        and failure.error == "NotImplementedError"
    ):
        return Blame("unclear", "the op says that it does not support this input")
    if case.reduced is None and not case.kept_lines:
        return Blame("unclear", "no op was shown to fail alone")
    if case.fault is not None and case.fault.form == "assert":
        return Blame("user", "your own check fails")
    return Blame("user", "the op's check of its input did its job")


def blame_for(case: Case) -> Blame:
    if case.failure.lost_a_peer:
        return Blame(
            "unclear", "this rank did nothing wrong, and another one's failure is the one to look at"
        )
    rules = (
        wrong_result,
        made_nan,
        died_or_hung,
        internal_assert,
        leaked_error,
        compiler,
        refusal,
        users_state,
        backward_rejects,
    )
    verdicts = (rule(case) for rule in (*rules, plain_python, input_check))
    return next(verdict for verdict in verdicts if verdict is not None)
