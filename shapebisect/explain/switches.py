"""The user's lines that set the global settings and modes that a repro could not do without."""

import ast
from collections.abc import Iterator

from shapebisect.explain.case import Case
from shapebisect.explain.diagnosis import Mention
from shapebisect.explain.spots import Code
from shapebisect.model.argument import Arg, Call, Symbol
from shapebisect.model.editing import regions_of
from shapebisect.model.failure import Place
from shapebisect.render.expressions import spell

_OTHER_SPELLINGS = {
    "sdpa_kernel": ("sdp_kernel", "enable_flash_sdp", "enable_mem_efficient_sdp", "enable_math_sdp"),
    "set_detect_anomaly": ("detect_anomaly",),
    "set_float32_matmul_precision": ("allow_tf32",),
    "use_deterministic_algorithms": ("set_deterministic_debug_mode",),
}


def needed_settings(case: Case) -> Iterator[Mention]:
    if case.reduced is None:
        return
    for setting in regions_of(case.reduced):
        for place in _setters(case.code, setting)[:1]:
            yield Mention(place, f"sets `{spell(setting)}`, which the failure needs")


def _setters(code: Code, setting: Arg) -> list[Place]:
    """None if several lines could have, as they often do for `no_grad`."""
    if isinstance(setting, Call) and isinstance(setting.callee, Symbol):
        name = setting.callee.text.rpartition(".")[2]
        others = _OTHER_SPELLINGS.get(name, ())
        places = [it.place for it in code.calls(name, *others)]
        places += [place for other in others for place in _assignments(code, other)]
    elif isinstance(setting, Symbol):
        *_, backend, flag = f".{setting.text.partition(' = ')[0]}".split(".")
        places = _assignments(code, f"{backend}.{flag}")
        places += [it.place for it in code.calls("flags") if backend in it.text and it.keyword(flag)]
    else:
        return []
    return places if len(places) == 1 else []


def _assignments(code: Code, ending: str) -> list[Place]:
    statements = code.find(ast.Assign, ending)
    return [it.place for it in statements if any(it.part(to).text.endswith(ending) for to in it.node.targets)]
