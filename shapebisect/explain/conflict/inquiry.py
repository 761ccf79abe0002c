"""The one inquiry into a conflict that the causes of sizes, dtypes, layouts, indices and values share."""

import contextlib
from dataclasses import dataclass, field, replace
from functools import cached_property

from shapebisect.explain.case import Case
from shapebisect.explain.conflict.ranking import Ranking
from shapebisect.explain.conflict.search import Cure, Search
from shapebisect.explain.conflict.slice import Slice
from shapebisect.explain.conflict.trail import Trails
from shapebisect.explain.verdicts import on_rejected_input
from shapebisect.facts.origins.resolver import Resolver
from shapebisect.model.argument import Ref
from shapebisect.model.report import Blame
from shapebisect.model.value import is_inexact
from shapebisect.model.variables import ObjectRef
from shapebisect.reduce.trials import OutOfTime

MOST_LINES, MOST_EDITS_A_LINE, MOST_LINES_AN_EDIT = 3, 3, 2


@dataclass(frozen=True)
class Inquiry:
    resolver: Resolver
    blame: Blame
    search: Search | None = None
    """None if no replay fails as the program did."""
    cures: list[Cure] = field(default_factory=list)
    """Best first."""

    def standing(self, cure: Cure) -> int:
        """The place of the first cure that no strong sign tells from this one.

        A number that was made to fit gets past the failure whether or not it is the slip, so when the best
        cure is one, nothing speaks against the others.
        """
        assert self.ranking is not None
        standings = [self.ranking.standing(it) for it in self.cures]
        return 0 if self.cures[0].change.is_fitted else standings.index(self.ranking.standing(cure))

    @cached_property
    def ranking(self) -> Ranking | None:
        return Ranking(self.search) if self.search else None

    @cached_property
    def trails(self) -> Trails:
        assert self.search is not None
        return Trails(self.search)


def inquire(case: Case) -> Inquiry | None:
    """None unless the user's own forward code gave something what it cannot take."""
    blame = _blame(case)
    if blame is None or not case.trace.variables.stack:
        return None
    resolver = Resolver(case.code.index, case.graph, case.trace.variables, case.project)
    if case.trials is None:
        return Inquiry(resolver, blame)
    error, message = case.trace.eager_error or (case.failure.error, case.failure.message)
    fault = None if case.trace.from_statement else case.fault
    piece = Slice(resolver, fault, error, case.symptoms.is_about_range)
    search, cures = None, []
    with contextlib.suppress(OutOfTime):
        search = Search.begin(
            piece, replace(case.failure, error=error, message=message), case.symptoms, case.trials
        )
        cures = best_cures(search, _has_passed_before(case)) if search else []
    return Inquiry(resolver, blame, search, cures)


def _blame(case: Case) -> Blame | None:
    failure = case.failure
    if failure.kind != "exception" or case.in_backward or failure.phase in ("backward", "optimizer"):
        return None
    if case.holds_body or case.symptoms.is_from_torchscript:
        return None
    if case.raised_by_user:
        return Blame("user", "your own check fails")
    blame = on_rejected_input(case)
    if (blame is None or blame.party == "unclear") and _is_given_none(case):
        return Blame("user", "a function of yours returns nothing")
    if blame is None:
        return Blame("user", "an ordinary Python error in your code") if case.raised_in_users_code else None
    return blame if blame.party == "user" or not case.has_repro else None


def _is_given_none(case: Case) -> bool:
    """By the module of the user's that returned last."""
    variables = case.trace.variables
    last = max(variables.calls, key=lambda call: call.end, default=None)
    if last is None or not last.end or last.result is not None or not isinstance(last.module, ObjectRef):
        return False
    return case.symptoms.mentions_none and variables.objects[last.module.index].is_users


def _has_passed_before(case: Case) -> bool:
    """Within one call of a model, the line may only have passed for other layers."""
    if not case.earlier_shapes or case.fault is None:
        return False
    calls = case.trace.variables.calls
    model = min((it for it in calls if not it.end), key=lambda it: it.start, default=None)
    if model is None or any(it.step < case.fault.step for it in case.trace.earlier):
        return True
    return any(it.end and it.module == model.module for it in calls)


def best_cures(search: Search, has_passed_before: bool) -> list[Cure]:
    """The less likely edits are tried only if none of the likely ones runs to the end of the step."""
    ranking = Ranking(search)
    found: list[Cure] = []
    for is_wide in (False, True):
        found += [it for it in search.cures(is_wide) if _agrees_with_the_past(it, ranking, has_passed_before)]
        ordered = ranking.best_first(found)
        gets_far = ordered and 2 * len(ordered[0].effect.runs) >= len(search.piece.later)
        if gets_far and not search.only_moves_the_error(ordered[0]):
            break
    return _few([it for it in ordered if len(it.effect.runs) >= len(ordered[0].effect.runs)])


def _agrees_with_the_past(cure: Cure, ranking: Ranking, has_passed_before: bool) -> bool:
    """What ran before the failure was probably right, and the data that came since is what it is."""
    search = ranking.search
    if _resizes_what_has_trained(cure, search, has_passed_before) and not ranking.ends_an_overrun(cure):
        return False
    is_a_later_step = search.piece.fault is not None and search.piece.fault.step > 1
    if (has_passed_before or is_a_later_step) and ranking.picks_other_data(cure):
        return False
    if has_passed_before and search.conflict.aspect in ("size", None):
        return ranking.keeps_what_has_worked(cure)
    if has_passed_before and search.conflict.aspect == "range":
        return not _only_draws_other_indices(cure, search)
    return True


def _only_draws_other_indices(cure: Cure, search: Search) -> bool:
    """Indices that are worked out from floats, and seldom stray, stay in range in most replays by luck."""
    graph, indices = search.piece.graph, search.conflict.cures[0].value
    maker = graph.makers.get(indices.id)
    if maker is None or not any(is_inexact(it.dtype) for it in graph.tensors(maker.inputs)):
        return False
    cell = search.piece.resolver.constant(Ref(indices.id)).name
    return any(name in cure.effect.facts for name in search.baseline.feeding(cell)[1:])


def _resizes_what_has_trained(cure: Cure, search: Search, has_passed_before: bool) -> bool:
    """Weights that earlier steps fitted are not the wrong size. A table may still be too short."""
    piece = search.piece
    if search.conflict.aspect == "range" or piece.fault is None:
        return False
    if has_passed_before:
        is_built = (
            bool(cure.rebuilt_layers) or getattr(cure.site.cell.scope.function, "name", "") == "__init__"
        )
        return is_built or _resizes_data_of_earlier_steps(cure, search)
    objects = piece.resolver.variables.objects
    layers = {objects[int(name[2:])].layer for name in cure.rebuilt_layers}
    earlier = (op for layer in layers for op in piece.graph.users.get(layer or 0, ()) if op.role == "layer")
    return any(op.step < piece.fault.step for op in earlier) and piece.fault.inputs[:1] in [
        (it,) for it in layers
    ]


def _resizes_data_of_earlier_steps(cure: Cure, search: Search) -> bool:
    """A table of data that was made once, and that the step before this one drew on too."""
    graph, fault, before = search.piece.graph, search.piece.fault, search.baseline.facts
    assert fault is not None
    resized = (
        int(name[2:]) for name, it in cure.effect.facts.items() if name[1] == "r" and it != before.get(name)
    )
    made_once = (graph.by_id[it] for it in resized if graph.by_id[it].step < fault.step - 1)
    readers = (op for maker in made_once for value in maker.outputs for op in graph.users.get(value, ()))
    return any(op.step == fault.step - 1 for op in readers)


def _few(cures: list[Cure]) -> list[Cure]:
    """Edits of one line that come to the same are one edit. So is a cast that could stand on any line."""
    by_line: dict[str, list[Cure]] = {}
    for cure in cures:
        elsewhere = (its[0] for place, its in by_line.items() if place != str(cure.edit.place))
        if sum(it.change.does == cure.change.does for it in elsewhere) >= MOST_LINES_AN_EDIT:
            continue
        alike = by_line.setdefault(str(cure.edit.place), [])
        if len(alike) < MOST_EDITS_A_LINE and all(it.effect.facts != cure.effect.facts for it in alike):
            alike.append(cure)
    kept = {cure for alike in list(by_line.values())[:MOST_LINES] for cure in alike}
    return [cure for cure in cures if cure in kept]
