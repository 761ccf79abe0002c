"""A diagnosis that rests on the search for a passing variant, and the workaround that this may show."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from shapebisect.explain.case import Case
from shapebisect.explain.diagnosis import Diagnosis, Mention
from shapebisect.explain.mentions import entry_of_changed, kept_calls, suspects, where_it_fails
from shapebisect.explain.variants import Search, search
from shapebisect.explain.variants.change import Change
from shapebisect.model.edit import Edit, Evidence
from shapebisect.model.graph import Op
from shapebisect.model.report import Blame
from shapebisect.render.expressions import spell

_CASTS = {"float32": "float()", "float64": "double()"}


def searched(
    case: Case,
    blame: Blame,
    found: Search | None = None,
    first: Sequence[Mention] = (),
    evidence: Evidence = "observed",
) -> Iterator[Diagnosis]:
    found = found or search(case)
    # For a library's bug the repro is the answer, so where its lines came from is worth saying.
    kept = () if blame.party == "user" else kept_calls(case)
    lines = [it for it in (*first, *suspects(case, found), *kept) if it.at is not None] or [
        where_it_fails(case)
    ]
    head, *rest = lines
    diagnosis = Diagnosis(
        head.at,
        head.says,
        blame,
        evidence,
        tuple(rest),
        passing=found.passing,
        findings=tuple(found.findings),
    )
    edit = _workaround(case, found.change) if found.change and blame.party != "user" else None
    if (
        found.change
        and blame.party == "user"
        and found.change.keyword in dict(case.symptoms.advised_keywords)
    ):
        edit = _with_keyword(case, found.change, "as the message advises")
    if edit is not None and str(edit.place) == str(diagnosis.at):
        yield replace(diagnosis, edit=edit)
        return
    yield diagnosis
    if edit is not None:
        says = next((it.says for it in lines if str(it.at) == str(edit.place)), edit.meaning)
        yield replace(diagnosis, at=edit.place, says=says, edit=edit)


def _workaround(case: Case, change: Change) -> Edit | None:
    """The change that makes the repro pass, made to the user's own line."""
    if change.aspect == "keyword":
        return _with_keyword(case, change, "a workaround")
    entered = entry_of_changed(case, change)
    maker = case.graph.makers.get(entered[1].id) if entered else None
    if change.aspect == "layout":
        return _followed_by(case, maker, "contiguous()")
    if change.aspect == "dtype" and change.value is not None:
        return _followed_by(case, maker, _CASTS.get(change.graph.values[change.value].dtype, ""))
    return None


def _followed_by(case: Case, maker: Op | None, method: str) -> Edit | None:
    if maker is None or maker.by_library or len(maker.outputs) != 1 or not method:
        return None
    spot = case.code.expression(maker.place)
    return spot.become(f"{spot.atom}.{method}", f"a workaround: `.{method}`") if spot else None


def _with_keyword(case: Case, change: Change, why: str) -> Edit | None:
    op, changed = case.trace.graph.by_id.get(change.value or 0), change.graph.by_id.get(change.value or 0)
    if op is None or changed is None or op.by_library or not change.keyword:
        return None
    call, given = case.code.call(op.place), op.keyword(change.keyword)
    value = changed.keyword(change.keyword)
    if value is None or value == given:  # it was dropped, which for a switch is to turn it over
        value = not given if isinstance(given, bool) else None
    if call is None or value is None:
        return None
    return call.with_keyword(change.keyword, spell(value), f"{why}: `{change.keyword}={spell(value)}`")
