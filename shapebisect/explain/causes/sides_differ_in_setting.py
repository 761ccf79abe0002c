import ast
from collections.abc import Iterator

from shapebisect.explain.case import Case
from shapebisect.explain.diagnosis import Diagnosis, Mention, cause
from shapebisect.explain.mentions import where_it_fails
from shapebisect.explain.searched import searched
from shapebisect.explain.variants import search
from shapebisect.facts.source import last_name
from shapebisect.model.graph import Contrast
from shapebisect.model.report import Blame, Variant
from shapebisect.render.expressions import spell

_RANDOM = ("rand", "normal", "uniform", "bernoulli", "multinomial", "sample", "rsample", "gumbel")
_MUST_NOT_MATTER = ("fused", "foreach", "need_weights", "enable_nested_tensor", "inplace", "out")


@cause("sides-differ-in-setting")
def sides_differ_in_setting(case: Case) -> Iterator[Diagnosis]:
    """Two results differ by one setting: yours, such as dropout, or one that must not matter.

    Example:
        model = nn.Sequential(nn.Linear(4, 8), nn.Dropout(0.5))
        x = torch.randn(3, 4)
        before = model(x)
        torch.testing.assert_close(before, model.eval()(x))

    Silent on:
        x = torch.randn(3, 4)
        torch.testing.assert_close(x.sin(), x.cos())
    """
    contrast = case.reduced.contrast if case.reduced else None
    if case.failure.kind != "mismatch":
        return
    if case.reduced is None:
        # A reduction that ran out of time hands on no control.
        found = search(case) if case.control else search(case, "wrapper")
        if found.passing is not None:
            changed = Mention(found.edited, f"the two sides agree {found.passing.condition}")
            yield from searched(case, _blame_for_source(case, found.passing), found, [changed])
    if contrast is None:
        return
    setter = case.trace.graph.by_id.get(contrast.subject) if contrast.kind == "keyword" else None
    first = [where_it_fails(case)]
    if setter is not None:
        first.append(
            Mention(setter.place, f"sets `{contrast.name}`, the one setting in which the two sides differ")
        )
    yield from searched(case, _blame(case, contrast), first=first)


def _blame_for_source(case: Case, control: Variant) -> Blame:
    source = case.repro.source if case.repro else ""
    if "torch.compile" not in source or "torch.compile" in control.program.source:
        return Blame("unclear", "one change makes the two sides agree, and either behaviour may be meant")
    if _draws_random_numbers(source):
        return Blame("unclear", "compiled code need not draw the same random numbers as eager code")
    return Blame("torch", "compilation must not change the result, and it does")


def _draws_random_numbers(source: str) -> bool:
    """Inputs are drawn too, but outside the functions."""
    functions = [it for it in ast.walk(ast.parse(source)) if isinstance(it, ast.FunctionDef | ast.Lambda)]
    called = {
        last_name(it) for function in functions for it in ast.walk(function) if isinstance(it, ast.Call)
    }
    return "dropout" in source.lower() or any(name.startswith(_RANDOM) for name in called)


def _blame(case: Case, contrast: Contrast) -> Blame:
    if contrast.kind == "repeat":
        return Blame("user", "dropout is on, and draws other random numbers at each call")
    if contrast.kind == "training":
        return Blame("user", "one side runs in training mode and the other in eval mode")
    if contrast.kind == "keyword" and contrast.name not in _MUST_NOT_MATTER:
        return Blame("user", f"the two sides are given different values of `{contrast.name}`")
    regions = case.fault.regions if case.fault and contrast.kind == "regions" else ()
    if any("autocast" in spell(region) for region in regions):
        return Blame("unclear", "one side runs under autocast, which lowers precision on purpose")
    settings = {"keyword": f"`{contrast.name}`", "regions": "the grad mode", "compile": "compilation"}
    setting = settings.get(contrast.kind, f"the {contrast.kind}")
    return Blame(case.owner, f"{setting} must not change the result, and it does")
