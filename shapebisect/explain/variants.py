"""Changes of one thing in a repro, the likeliest cure first. None of them only hides the bug."""

import ast
import math
import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

from shapebisect.explain import resizing
from shapebisect.explain.case import Case, Change
from shapebisect.facts import backends, definitions
from shapebisect.facts.flow import changed_by
from shapebisect.model.argument import Arg, Call, Ref, Seq, Symbol
from shapebisect.model.editing import (
    on_cpu,
    passed_through,
    regions_of,
    retyped,
    unwrapped,
    without_keywords,
    without_region,
)
from shapebisect.model.graph import Graph, Op
from shapebisect.model.value import CONTIGUOUS, ONES, RAND, RANDN, ZEROS, Fill, Value, is_inexact
from shapebisect.render.contrast import unfolded
from shapebisect.render.expressions import spell
from shapebisect.render.script import render

Variants = Callable[[Case, Graph], Iterator[Change]]
_HIDES = (
    "retain_graph",
    "check_nan",
    "fullgraph",
    "allow_unused",
    "equal_nan",
    "validate_args",
    "use_reentrant",
    "num_workers",
    "rtol",
    "atol",
)

_ATTENDS = re.compile(r"scaled_dot_product_attention|MultiheadAttention|Transformer")
_CONVENTIONS: dict[str, tuple[tuple[str, Arg], ...]] = {
    **dict.fromkeys(("var", "std", "cov"), (("correction", 0), ("correction", 1))),
    **dict.fromkeys(("interpolate", "grid_sample"), (("align_corners", True), ("align_corners", False))),
    "gelu": (("approximate", "tanh"), ("approximate", "none")),
    "kl_div": (("reduction", "batchmean"),),
}


def _name(graph: Graph, value: Value | int) -> str:
    return f"`{render(graph).names.get(value if isinstance(value, int) else value.id, 'the tensor')}`"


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
        "layout": f"when {_name(graph, contrast.subject)} is contiguous",
        "repeat": "when its dropout is off",
        "dtype": "in float64",
        "device": "on cpu",
        "compile": "without torch.compile",
    }
    if contrast.kind == "compile":
        yield from lighter_backend(case, graph)
    yield Change(unfolded(graph, control=True), conditions[contrast.kind], contrast.kind, contrast.subject)


def corrected_gradient(case: Case, graph: Graph) -> Iterator[Change]:
    fault, index = graph.by_id[graph.fault], definitions.wrong_gradient(case.failure)
    for function in definitions.definitions_in(graph) if index is not None else ():
        from shapebisect.syntax.definitions import with_returned_gradient

        for at, arg in enumerate(fault.args):
            shape = graph.values[arg.id].shape if isinstance(arg, Ref) else None
            fixes = {"({}).mT": "transposed", f"({{}}).sum_to_size({shape})": "summed to its input's shape"}
            for template, how in (
                (fixes | {f"({{}}).reshape({shape})": "reshaped"}).items() if shape is not None else ()
            ):
                if source := with_returned_gradient(function.source, at, template):
                    fixed = definitions.redefined(graph, function, replace(function, source=source))
                    yield Change(fixed, f"when backward returns that gradient {how}", "gradient")


def completed_gradients(case: Case, graph: Graph) -> Iterator[Change]:
    for function in definitions.definitions_in(graph) if definitions.gradient_counts(case.failure) else ():
        for last in definitions.gradient_statements(function.source, function.name, 0)[-1:]:
            text = ast.get_source_segment(function.source, last) or ""
            returned = (
                len(last.value.elts)
                if isinstance(last, ast.Return) and isinstance(last.value, ast.Tuple)
                else 1
            )
            missing = len(graph.by_id[graph.fault].args) - returned
            head, _, tail = function.source.rpartition(text)
            source = head + text.rstrip(",") + ", None" * missing + tail
            fixed = definitions.redefined(graph, function, replace(function, source=source))
            yield Change(fixed, "when backward returns None for each other argument", "gradient")


def detached(case: Case, graph: Graph) -> Iterator[Change]:
    first = next(
        (at for at, op in enumerate(graph.ops) if op.role == "backward" and op.id != graph.raiser), None
    )
    before = {value for op in graph.ops[: first or 0] if op.role != "build" for value in op.outputs}
    for op in graph.ops[first:] if first is not None else ():
        crossing = [
            value
            for value in dict.fromkeys(op.inputs)
            if value in before and graph.values[value].shape is not None
        ]
        for methods in (
            (["detach"], ["requires_grad_", "detach"]) if crossing and op.role != "backward" else ()
        ):
            changed = graph
            for value in crossing:
                user = changed.by_id[op.id]
                for method in methods:
                    changed = passed_through(changed, value, user, method)
                    user = changed.ops[changed.ops.index(changed.by_id[user.id]) - 1]
            yield Change(
                changed, f"when {_name(graph, crossing[0])} is detached after the first backward", "detach"
            )


def out_of_place(case: Case, graph: Graph) -> Iterator[Change]:
    for op in (op for op in graph.ops if changed_by(graph, op) and case.failure.kind == "exception"):
        build = graph.build_of(op)
        if op.role == "step":
            later = graph.with_ops([*(it for it in graph.ops if it is not op), op])
            yield Change(later, "when the optimizer steps after that backward", "order")
        elif op.form == "operator" or (op.form == "method" and op.name.endswith("_")):
            plain = replace(op, name=op.name[:-1], writes=())
            yield Change(graph.with_op(plain), f"with `{plain.name}` in place of `{op.name}`", "in place")
        elif (build or op).keyword("inplace"):
            yield Change(
                without_keywords(graph, [((build or op).id, "inplace")]),
                "without `inplace=True`",
                "keyword",
                (build or op).id,
            )
        if op.role != "step" and op.writes[0] in op.inputs:
            copied = passed_through(graph, op.writes[0], op, "clone")
            clone = copied.ops[graph.ops.index(op)].outputs[0]
            copied = copied.with_value(clone, name="changed").with_op(
                replace(copied.by_id[op.id], writes=(clone,))
            )
            yield Change(
                copied, f"when {_name(graph, op.writes[0])} is cloned before it is changed", "in place"
            )


def without_grad(case: Case, graph: Graph) -> Iterator[Change]:
    if "leaf Variable" in case.message:
        op = graph.by_id[graph.raiser]
        quiet = replace(op, regions=(*op.regions, Call(Symbol("torch.no_grad"))))
        yield Change(graph.with_op(quiet), "under `torch.no_grad()`", "grad mode")


def other_values(case: Case, graph: Graph) -> Iterator[Change]:
    is_nan = case.failure.kind == "nan"
    for op in graph.ops if is_nan else ():
        if -math.inf in op.nodes:
            finite = op.transformed(lambda arg: -1e9 if arg == -math.inf else arg)
            yield Change(
                graph.with_op(finite),
                f"when `{graph.short_title(op)}` is given -1e9 in place of -inf",
                "value",
            )
    for value in graph.inputs:
        name, fill = _name(graph, value), value.fill
        if not is_inexact(value.dtype):
            if (
                fill != ZEROS
                and value.dtype != "bool"
                and re.search(r"range|bound|smaller|negative", case.message)
            ):
                yield Change(
                    graph.with_value(value.id, fill=ZEROS), f"when {name} is in range", "index", value.id
                )
        elif any(not math.isfinite(abs(it)) for it in (fill.number, *value.numbers()[:4096])):
            yield Change(graph.with_value(value.id, fill=ONES), f"when {name} is finite", "finite", value.id)
        elif is_nan and value.name != "grad":
            was = f" in place of {fill.number:.3g}" if fill.kind == "full" else ""
            for number in (1e-6, 1.0, 0.5)[fill != ZEROS :]:
                changed = graph.with_value(value.id, fill=Fill(number=number))
                yield Change(changed, f"when {name} is {number:g}{was}", "value", value.id)


def any_values(case: Case, graph: Graph, odd_only: bool = False) -> Iterator[Change]:
    # One more random input would change what the others draw.
    can_draw = not any(value.fill in (RAND, RANDN) for value in graph.inputs)
    inputs = [value for value in graph.inputs if not odd_only or value.fill not in (ZEROS, ONES)]
    for value in inputs if case.failure.kind != "mismatch" else ():
        if case.failure.kind == "nan" and is_inexact(value.dtype):
            continue  # a gradient of ones would only turn the NaN into an infinity
        fills = {"ones": ONES, "zeros": ZEROS} | (
            {"random numbers": RAND} if is_inexact(value.dtype) and can_draw else {}
        )
        for words, fill in fills.items():
            if fill != value.fill:
                changed = graph.with_value(value.id, fill=fill)
                yield Change(changed, f"when {_name(graph, value)} holds {words}", "value", value.id)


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
    message = case.failure.message
    advice: list[tuple[str, Arg]] = [
        (key, it == "True") for key, it in re.findall(r"(\w+)=(True|False)", message)
    ]
    advice += [(key, it) for it, key in re.findall(r"'(\w+)' (\w+) flag", message)]
    for key, value in (pair for pair in advice if pair[0] not in _HIDES):
        for op in (op for op in graph.ops if op.role == "build" or op.id == graph.fault):
            yield Change(
                graph.with_op(op.with_keyword(key, value)), f"with `{key}={spell(value)}`", "keyword"
            )


def other_conventions(graph: Graph) -> Iterator[Change]:
    """Keywords that choose between two formulas of one name."""
    for op in graph.ops:
        for key, value in _CONVENTIONS.get(graph.short_title(op), ()):
            condition = f"when `{graph.short_title(op)}` is given `{key}={spell(value)}`"
            yield Change(graph.with_op(op.with_keyword(key, value)), condition, "keyword")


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
    op = graph.by_id[graph.raiser]
    for at, arg in enumerate(op.args) if re.search(r"Tensor.*\b(int|float)\b", case.message) else ():
        if type(arg) in (int, float):
            args = (*op.args[:at], Call(Symbol("torch.tensor"), (arg,)), *op.args[at + 1 :])
            yield Change(graph.with_op(replace(op, args=args)), f"when {arg} is given as a tensor", "type")


def other_dtype(case: Case, graph: Graph) -> Iterator[Change]:
    said = re.search(r"(?i)type|float|double|long|half|\bint\b|bool|byte", case.message)
    narrow = [value for value in graph.inputs if value.dtype in ("float16", "bfloat16")]
    if len(narrow) > 1:
        wide = graph.with_values(*(retyped(value, "float32") for value in narrow))
        yield Change(wide, f"in float32, not {narrow[0].dtype}", "dtype", narrow[0].id)
    present = {value.dtype for value in graph.inputs}
    for value in sorted(graph.inputs, key=lambda value: value.dtype in ("float32", "int64")):
        usual = "float32" if is_inexact(value.dtype) else "int64"
        for dtype in dict.fromkeys(
            [usual, *(["float32", "int64", *sorted(present), "bool"] if said else [])]
        ):
            if dtype != value.dtype and not (value.requires_grad and not is_inexact(dtype)):
                changed = graph.with_values(retyped(value, dtype))
                yield Change(
                    changed, f"when {_name(graph, value)} is {dtype}, not {value.dtype}", "dtype", value.id
                )


def plain_tensors(case: Case, graph: Graph) -> Iterator[Change]:
    for value in graph.inputs:
        if value.layout != CONTIGUOUS:
            changed = passed_through(graph, value.id, graph.users[value.id][0], "contiguous")
            yield Change(changed, f"when {_name(graph, value)} is contiguous", "layout", value.id)
        if value.sparse:
            yield Change(
                graph.with_value(value.id, sparse=False),
                f"when {_name(graph, value)} is dense",
                "sparse",
                value.id,
            )
    on_device = [value for value in graph.values.values() if value.device != "cpu"]
    if on_device:
        changed = on_cpu(graph).with_values(*(replace(value, device="cpu") for value in on_device))
        yield Change(changed, f"on cpu; it fails on {on_device[0].device}", "device", on_device[0].id)


def lighter_backend(case: Case, graph: Graph) -> Iterator[Change]:
    for op in graph.ops:
        backend = backends.backend_of(graph, op)
        lighter = (
            backends.BACKENDS[: backends.BACKENDS.index(backend)] if backend in backends.BACKENDS else ()
        )
        for other in reversed(lighter):
            yield Change(backends.with_backend(graph, op, other), f'with `backend="{other}"`', "backend")


def default_settings(case: Case, graph: Graph) -> Iterator[Change]:
    for region in regions_of(graph):
        yield Change(without_region(graph, region), f"without `{spell(region)}`", "region")
    for op in (op for op in graph.ops if op.role != "check"):
        for key, value in op.kwargs:
            if key not in _HIDES and key != "backend":
                given = key if isinstance(value, Ref) else f"{key}={spell(value)}"
                yield Change(without_keywords(graph, [(op.id, key)]), f"without `{given}`", "keyword", op.id)
        opened = unwrapped(graph, op)
        if opened is not None:
            yield Change(opened, f"without `{graph.title(op)}`", "wrapper")
        if op.name == "register_hook":
            yield Change(graph.with_ops(it for it in graph.ops if it is not op), "without the hook", "hook")


def moved_grad(case: Case, graph: Graph) -> Iterator[Change]:
    floats = [value for value in graph.inputs if is_inexact(value.dtype)]
    for value in floats:
        name = _name(graph, value)
        toggled = graph.with_value(value.id, requires_grad=not value.requires_grad)
        if value.requires_grad or "grad" in case.message:
            yield Change(
                toggled,
                f"when {name} {'does not require' if value.requires_grad else 'requires'} grad",
                "grad",
            )
        for other in floats if value.requires_grad else ():
            if not other.requires_grad:
                moved = toggled.with_value(other.id, requires_grad=True)
                yield Change(moved, f"when {_name(graph, other)} requires grad in place of {name}", "grad")


def nearest_name(case: Case, graph: Graph) -> Iterator[Change]:
    missing = case.capture.missing
    if missing is not None and missing.nearest:
        op: Op = graph.by_id[graph.raiser].transformed(
            lambda arg: missing.nearest if arg == missing.wanted else arg
        )
        op = replace(op, name=missing.nearest) if op.name == missing.wanted else op
        yield Change(graph.with_op(op), f"with {missing.nearest!r} in place of {missing.wanted!r}", "name")


_AIMED: tuple[Variants, ...] = (
    same_setting,
    nearest_name,
    lighter_backend,
    corrected_gradient,
    completed_gradients,
    detached,
    without_grad,
    out_of_place,
    other_values,
    partial(any_values, odd_only=True),
    plain_tensors,
    separate_arguments,
    number_as_tensor,
    advised_keyword,
)
"""Each of these undoes something that the reduction could not remove, or that the message speaks of."""
_SIZES: tuple[Variants, ...] = (resizing.equal_sizes, resizing.other_sizes, resizing.other_ranks)
_SETTINGS: tuple[Variants, ...] = (plain_attention, other_dtype, default_settings)


def changes_to(case: Case, graph: Graph) -> Iterator[Change]:
    if graph.contrast is None and case.failure.kind == "mismatch":
        # Two formulas agree by chance on many inputs, so other sizes or values would show nothing.
        yield from plain_tensors(case, graph)
        yield from other_conventions(graph)
        yield from moved_grad(case, graph) if case.failure.error == "GradcheckError" else ()
        return
    # With a square weight, a transposed gradient has the right shape, and is still wrong.
    sized = () if case.in_backward and definitions.definitions_in(graph) else _SIZES
    about_sizes = case.numbers and re.search(r"(?i)size|shape|dim|channel", case.message)
    middle = (*sized, *_SETTINGS) if about_sizes else (*_SETTINGS, *sized)
    for family in (*_AIMED, *middle, moved_grad, any_values):
        yield from family(case, graph)
