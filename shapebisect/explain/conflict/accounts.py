"""Words what an inquiry found: each edit that was replayed, or else where the two facts come from."""

import ast
from collections.abc import Iterator
from dataclasses import replace

from shapebisect.explain.case import Case
from shapebisect.explain.conflict.demands import Probe
from shapebisect.explain.conflict.inquiry import Inquiry, inquire
from shapebisect.explain.conflict.replay import TensorFact
from shapebisect.explain.conflict.search import Cure
from shapebisect.explain.diagnosis import Diagnosis, Mention
from shapebisect.explain.upstream import short_last_batch
from shapebisect.explain.variants import search as search_variants
from shapebisect.facts.origins.written import sources_of
from shapebisect.facts.source import last_name
from shapebisect.model.argument import Ref
from shapebisect.model.edit import Evidence, Trail, TrailStep
from shapebisect.model.report import Variant

_VARIANTS = {"dtype": ("dtype",), "layout": ("layout",), "range": ("index", "size"), "size": ("size", "rank")}


def conflict_in(case: Case) -> str:
    """`size`, `dtype`, `layout`, `range` or `value`; empty if the inquiry has nothing to say."""
    inquiry = case.once(inquire)
    if inquiry is None or inquiry.search is None:
        return ""
    if aspect := inquiry.search.conflict.aspect:
        return aspect
    if not inquiry.cures:
        return ""
    is_about_a_kind = case.failure.error in ("TypeError", "AttributeError") or case.symptoms.unpacking_failed
    return "value" if is_about_a_kind else "size"


def accounts(case: Case) -> Iterator[Diagnosis]:
    inquiry = case.once(inquire)
    assert inquiry is not None
    if not inquiry.cures:
        yield from _origins(case, inquiry)
        return
    leading = inquiry.cures[0]
    if case.earlier_shapes and inquiry.search and inquiry.search.only_moves_the_error(leading):
        yield from _origins(case, inquiry)
    for cure in inquiry.cures:
        # No rival has more evidence than the edit that was ranked above it.
        is_inferred = cure.change.is_inferred or leading.change.is_inferred
        evidence: Evidence = "observed" if is_inferred else "replayed"
        says, meaning = _wording(case, inquiry, cure)
        if inquiry.search and inquiry.search.only_moves_the_error(cure):
            says, evidence = f"{says}. But a later line then fails", "guessed"
        found = Diagnosis(
            cure.edit.place,
            says,
            inquiry.blame,
            evidence,
            edit=replace(cure.edit, meaning=meaning, standing=inquiry.standing(cure)),
        )
        if cure is leading:
            found = replace(found, trail=inquiry.trails.of_cure(cure), passing=_passing(case, inquiry, cure))
            found = replace(found, also=tuple(_where_the_data_is_made(inquiry)))
        yield found


def _where_the_data_is_made(inquiry: Inquiry) -> Iterator[Mention]:
    """If what the failing op objects to came in with an array. No replay reaches that code."""
    assert inquiry.search is not None
    for probe in inquiry.search.conflict.cures:
        way = inquiry.trails.way_of(probe)
        steps = inquiry.trails.steps(way)
        if steps and (maker := _maker_of_the_data(inquiry, way, steps[0])):
            yield Mention(maker.place, f"makes the data of `{steps[0].name}`, which is {steps[0].fact}")
            return


def _wording(case: Case, inquiry: Inquiry, cure: Cure) -> tuple[str, str]:
    trails, does = inquiry.trails, cure.change.does
    lines = trails.by_line(trails.way_from(cure))
    note = f". {remark.capitalize()}" if (remark := short_last_batch(case)) else ""
    failing = case.called(case.fault) if case.fault and not case.trace.from_statement else "this line"
    plain = f"{failing} fails as it stands, and passes with {does}{note}", f"{failing} runs with {does}"
    if not lines or (cure.site.tensor is None and str(cure.edit.place) == str(case.raised_at)):
        return plain
    before = trails.step(lines[0], trails.baseline.facts)
    after = trails.step(lines[0], {**trails.baseline.facts, **cure.effect.facts})
    name = f"`{before.name}`"
    verb = "returns" if before.name.endswith("()") else "is"
    if before.fact != after.fact and before.name != before.fact:
        says = f"{name} {verb} {before.fact}. With {does} it {verb} {after.fact}"
        return says + note, f"{name} {verb} {after.fact}"
    if cure.site.conflict.aspect == "layout":
        return (
            f"{name} is not contiguous, so {failing} fails. It passes with {does}",
            "the numbers are copied",
        )
    return plain


def _passing(case: Case, inquiry: Inquiry, cure: Cure) -> Variant | None:
    """A variant of the repro that changes what the edit changes, told in the program's own sizes."""
    trails, fault = inquiry.trails, case.fault
    aspects = _VARIANTS.get(cure.site.conflict.aspect or "", ())
    if fault is None or case.reduced is None:
        return search_variants(case, *aspects).passing
    facts = cure.effect.facts
    changed = {it.id for it in case.operands if inquiry.resolver.constant(Ref(it.id)).name in facts}
    unchanged = {it.id for it in case.operands} - changed
    build = case.graph.build_of(fault)
    if build is not None and not any(name.startswith("_m") for name in facts):
        unchanged.add(build.id)
    found = search_variants(case, *aspects, sparing=unchanged).passing
    way = trails.by_line(trails.way_from(cure))
    if found is None or not way or cure.site.conflict.aspect not in ("size", None):
        return found
    before, after = (trails.step(way[-1], {**trails.baseline.facts, **it}) for it in ({}, facts))
    if before.fact == after.fact or after.name == before.fact:
        return found
    return replace(
        found,
        condition=f"when `{after.name}` {'has shape' if after.shape is not None else 'is'} {after.fact}",
    )


def _origins(case: Case, inquiry: Inquiry) -> Iterator[Diagnosis]:
    """With no edit to show: the operand that the message names, or else that differs from earlier calls."""
    assert inquiry.search is not None
    trails = inquiry.trails
    probes = sorted(
        inquiry.search.conflict.cures,
        key=lambda it: (not _is_named_in_the_message(case, it), not _restores_an_earlier_call(case, it)),
    )
    if not probes:
        return
    way = trails.way_of(probes[0])
    given, against = trails.steps(way), trails.steps(trails.way_against(way))
    if not given:
        return
    first = _where_it_is_sized(given)
    says = f"`{first.name}` is {first.fact} here, and {_would_pass(case, probes[0])}"
    mentions = [
        Mention(first.place, says),
        *(Mention(it.place, f"`{it.name}` is {it.fact}") for it in against[:1]),
    ]
    if first is given[0] and (maker := _maker_of_the_data(inquiry, way, first)):
        mentions.insert(
            0, Mention(maker.place, f"makes the data of `{given[0].name}`, which is {given[0].fact}")
        )
        given.insert(0, maker)
    spared = {it.id for it in case.operands if it is not probes[0].value}
    build = case.graph.build_of(case.fault) if case.fault else None
    variant = search_variants(
        case, *_VARIANTS[probes[0].aspect], sparing={*spared, build.id if build else 0}
    ).passing
    if variant is not None and probes[0].aspect == "size":
        variant = replace(
            variant,
            condition=f"when {case.name(probes[0].value, 'the input')} has shape {probes[0].instead.shape}",
        )
    trail = Trail(tuple(given), tuple(against))
    yield Diagnosis(*mentions[0], inquiry.blame, also=tuple(mentions[1:]), trail=trail, passing=variant)


def _where_it_is_sized(steps: list[TrailStep]) -> TrailStep:
    """The first step or, if the size is only read off another tensor, the tensor that is made with it."""
    for at in range(len(steps) - 1, 1, -1):
        is_made_from_a_number = steps[at].shape is not None and steps[at - 1].fact.isdecimal()
        if is_made_from_a_number and any(it.shape is not None for it in steps[:at]):
            return steps[at]
    return steps[0]


def _is_named_in_the_message(case: Case, probe: Probe) -> bool:
    keywords = case.fault.kwargs if case.fault else ()
    return any(given == Ref(probe.value.id) and case.symptoms.names(key) for key, given in keywords)


def _restores_an_earlier_call(case: Case, probe: Probe) -> bool:
    """Whether the new size is one that this operand had, on that axis, when the line passed."""
    at, now, was = case.operands.index(probe.value), probe.instead.shape, probe.value.shape or ()
    earlier = [shapes[at] for shapes in case.earlier_shapes if len(shapes[at]) == len(now)]
    return any(
        new == then != old for shape in earlier for new, then, old in zip(now, shape, was, strict=True)
    )


def _would_pass(case: Case, probe: Probe) -> str:
    failing = case.called(case.fault) if case.fault else "the failing op"
    instead: TensorFact = probe.instead
    wanted = {
        "size": f"{instead.shape} in place of {probe.value.shape}",
        "dtype": instead.dtype,
        "layout": "a contiguous copy",
        "range": "indices that are in range",
    }[probe.aspect]
    earlier = ", as at earlier calls" if _restores_an_earlier_call(case, probe) else ""
    return f"{failing} would take {wanted}{earlier}"


def _maker_of_the_data(inquiry: Inquiry, way: list[str], step: TrailStep) -> TrailStep | None:
    """For a tensor that is made from an array or a list: the line that computes that.

    One in a function that returns it is preferred to one beside the tensor.
    """
    assert inquiry.search is not None
    cells, index, bindings = inquiry.search.piece.cells, inquiry.resolver.index, inquiry.resolver.bindings
    origin = cells[way[0]].term.node
    if origin is None or inquiry.search.baseline.uses.get(way[0]) or step.shape is None:
        return None
    sources = sources_of(origin, bindings)[1:]
    for node in sources:
        function = index.function_of(node)
        if isinstance(index.parent.get(node), ast.Return) and function is not index.function_of(origin):
            made = next((it for it in sources_of(node, bindings) if _computes(it)), node)
            return TrailStep(f"{getattr(function, 'name', '')}()", "data", index.place_of(made))
    nearest = next((it for it in sources if _computes(it)), None)
    if nearest is None or last_name(origin) != "from_numpy":
        return None
    return TrailStep("an array", "data", index.place_of(nearest))


def _computes(node: ast.AST) -> bool:
    """Whether it does more than hand a variable on, or convert it."""
    calls = [it for it in ast.walk(node) if isinstance(it, ast.Call)]
    converts = ("astype", "to_numpy", "tolist", "copy", "transpose")
    return isinstance(node, ast.BinOp) or any(getattr(it.func, "attr", "") not in converts for it in calls)
