"""Variants that call the same ops in another way."""

import re
from collections.abc import Iterator
from dataclasses import replace

from shapebisect.explain.case import Case
from shapebisect.explain.variants.change import HIDES_THE_BUG, Change, name_in
from shapebisect.facts import backends
from shapebisect.model.argument import Arg, Call, Ref, Seq, Symbol
from shapebisect.model.editing import (
    regions_of,
    unwrapped,
    without_keywords,
    without_region,
)
from shapebisect.model.graph import Graph, Op
from shapebisect.render.contrast import unfolded
from shapebisect.render.expressions import spell

_ATTENDS = re.compile(r"scaled_dot_product_attention|MultiheadAttention|Transformer")

_CONVENTIONS: dict[str, tuple[tuple[str, Arg], ...]] = {
    **dict.fromkeys(("var", "std", "cov"), (("correction", 0), ("correction", 1))),
    **dict.fromkeys(("interpolate", "grid_sample"), (("align_corners", True), ("align_corners", False))),
    "gelu": (("approximate", "tanh"), ("approximate", "none")),
    # With fewer queries than keys, `is_causal` counts from the first key, and not from the last.
    "scaled_dot_product_attention": (("is_causal", False),),
    "kl_div": (("reduction", "batchmean"),),
}


def same_setting(case: Case, graph: Graph) -> Iterator[Change]:
    contrast = graph.contrast
    if contrast is None:
        return
    regions = [it for it in graph.by_id[graph.fault].regions if it not in contrast.regions]
    conditions = {
        "keyword": f"without `{contrast.name}`"
        if contrast.other is None
        else f"with `{contrast.name}={spell(contrast.other)}`",
        "regions": f"outside `{', '.join(map(spell, regions))}`",
        "training": "when both sides are in eval mode",
        "layout": f"when {name_in(graph, contrast.subject)} is contiguous",
        "repeat": "when its dropout is off",
        "dtype": "in float64",
        "device": "on cpu",
        "compile": "without torch.compile",
    }
    if contrast.kind == "compile":
        yield from lighter_backend(case, graph)
    yield Change(
        unfolded(graph, control=True),
        conditions[contrast.kind],
        contrast.kind,
        contrast.subject,
        contrast.name,
    )


def separate_arguments(case: Case, graph: Graph) -> Iterator[Change]:
    for op in graph.ops:
        last = op.args[-1] if len(op.args) == 2 and op.form == "method" else None
        if (
            isinstance(last, Seq)
            and last.kind in ("list", "tuple")
            and all(type(it) is int for it in last.items)
        ):
            spread = graph.with_op(replace(op, args=(op.args[0], *last.items)))
            yield Change(
                spread, f"when `{op.name}` is given separate arguments, not a {last.kind}", "spelling"
            )


def advised_keyword(case: Case, graph: Graph) -> Iterator[Change]:
    """A keyword argument that the error's own message recommends."""
    for key, value in (pair for pair in case.symptoms.advised_keywords if pair[0] not in HIDES_THE_BUG):
        for op in (op for op in graph.ops if op.role == "build" or op.id == graph.fault):
            yield Change(
                graph.with_op(op.with_keyword(key, value)),
                f"with `{key}={spell(value)}`",
                "keyword",
                op.id,
                key,
            )


def other_conventions(graph: Graph) -> Iterator[Change]:
    """Keywords that choose between two formulas of one name."""
    for op in graph.ops:
        for key, value in _CONVENTIONS.get(graph.short_title(op), ()):
            condition = f"when `{graph.short_title(op)}` is given `{key}={spell(value)}`"
            yield Change(graph.with_op(op.with_keyword(key, value)), condition, "keyword", op.id, key)


def plain_attention(case: Case, graph: Graph) -> Iterator[Change]:
    kernels = "torch.nn.attention"
    region = Call(Symbol(f"{kernels}.sdpa_kernel"), (Symbol(f"{kernels}.SDPBackend.MATH"),))
    attends = [op for op in graph.ops if op.role != "build" and _ATTENDS.search(graph.short_title(op))]
    if attends:
        ops = (replace(op, regions=(*op.regions, region)) if op in attends else op for op in graph.ops)
        yield Change(
            graph.with_ops(ops), "under `sdpa_kernel(SDPBackend.MATH)`, with no fused kernel", "kernel"
        )


def number_as_tensor(case: Case, graph: Graph) -> Iterator[Change]:
    if not case.symptoms.wants_tensor_for_number:
        return
    op = graph.by_id[graph.raiser]
    for at, arg in enumerate(op.args):
        if type(arg) in (int, float):
            args = (*op.args[:at], Call(Symbol("torch.tensor"), (arg,)), *op.args[at + 1 :])
            yield Change(graph.with_op(replace(op, args=args)), f"when {arg} is given as a tensor", "type")


def lighter_backend(case: Case, graph: Graph) -> Iterator[Change]:
    for op in graph.ops:
        backend = backends.backend_of(graph, op)
        if backend not in backends.BACKENDS:
            continue
        for other in reversed(backends.BACKENDS[: backends.BACKENDS.index(backend)]):
            yield Change(backends.with_backend(graph, op, other), f'with `backend="{other}"`', "backend")


def default_settings(case: Case, graph: Graph) -> Iterator[Change]:
    for region in regions_of(graph):
        yield Change(without_region(graph, region), f"without `{spell(region)}`", "region")
    for op in (op for op in graph.ops if op.role != "check"):
        for key, value in op.kwargs:
            if key not in HIDES_THE_BUG and key != "backend":
                given = key if isinstance(value, Ref) else f"{key}={spell(value)}"
                yield Change(
                    without_keywords(graph, [(op.id, key)]), f"without `{given}`", "keyword", op.id, key
                )
        opened = unwrapped(graph, op)
        if opened is not None:
            yield Change(opened, f"without `{graph.title(op)}`", "wrapper")
        if op.name == "register_hook":
            yield Change(graph.with_ops(it for it in graph.ops if it is not op), "without the hook", "hook")


def nearest_name(case: Case, graph: Graph) -> Iterator[Change]:
    missing = case.capture.missing
    if missing is not None and missing.nearest:
        op: Op = graph.by_id[graph.raiser].transformed(
            lambda arg: missing.nearest if arg == missing.wanted else arg
        )
        op = replace(op, name=missing.nearest) if op.name == missing.wanted else op
        yield Change(graph.with_op(op), f"with {missing.nearest!r} in place of {missing.wanted!r}", "name")
