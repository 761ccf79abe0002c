"""Many edits make an error go away, and most are wrong. This orders them by what can be seen of each."""

import ast
import difflib
import math
import re
from collections.abc import Callable, Iterator, Sequence
from functools import cache, cached_property
from itertools import groupby

from shapebisect.explain.conflict.agreement import Agreement
from shapebisect.explain.conflict.replay import TensorFact, tensors_in
from shapebisect.explain.conflict.search import Cure, Search
from shapebisect.explain.conflict.slice import FAULT
from shapebisect.explain.conflict.trail import Trails
from shapebisect.facts.source import last_name
from shapebisect.model.value import is_inexact

Preference = Callable[[Cure], float]
"""More is better."""


class Ranking:
    def __init__(self, search: Search) -> None:
        self.search, self.baseline, self.agreement = search, search.baseline, Agreement(search)
        self._tensors_after = cache(self._find_tensors_after)

    def best_first(self, cures: Sequence[Cure]) -> list[Cure]:
        """Strong signs decide in their order. Where they leave a tie, each weak sign has one vote."""
        standing = {cure: self.standing(cure) for cure in cures if not self.hides_the_failure(cure)}
        ordered = sorted(standing, key=standing.__getitem__, reverse=True)
        return [it for _, tied in groupby(ordered, standing.__getitem__) for it in self._by_votes(list(tied))]

    def standing(self, cure: Cure) -> tuple[float, ...]:
        return tuple(sign(cure) for sign in self._strong_signs)

    @cached_property
    def _strong_signs(self) -> tuple[Preference, ...]:
        return (
            lambda cure: -self.agreement.names_orphaned(cure),
            lambda cure: len(cure.effect.runs),
            lambda cure: -self._marked(cure, "scramble") - self._marked(cure, "warned"),
            lambda cure: -self._newly_marked(cure, "broadcast"),
            lambda cure: -self._marked(cure, "overrun"),
            self._spares_earlier_steps,
            lambda cure: not cure.change.adds_a_step and self.agreement.meets_its_own_comment(cure),
            lambda cure: not cure.change.is_fitted and self.agreement.names_revived(cure),
            self.agreement.names_matched,
            self.agreement.comments_met,
            lambda cure: cure.change.is_customary,
            lambda cure: not cure.change.is_bare_number,
            lambda cure: (
                not cure.change.is_fitted or self._renews_a_flat_size(cure) or self._adds_a_row(cure)
            ),
            lambda cure: cure.change.is_borrowed or not cure.change.is_repeated,
            self._keeps_the_indices,
            self._fills_an_idle_line,
            lambda cure: self.agreement.idioms(cure) == 1 or self._renews_a_flat_size(cure),
        )

    @cached_property
    def _weak_signs(self) -> tuple[Preference, ...]:
        return (
            lambda cure: -len({tensor.shape for tensor in self._tensors_after(cure)}),
            lambda cure: -len({size for it in self._tensors_after(cure) for size in it.shape if size > 3}),
            self.agreement.idioms,
            lambda cure: not cure.change.adds_a_step and not cure.change.is_inferred,
            self._is_at_the_source,
            lambda cure: self._distance(cure) > 0,
            self._is_whole_statement,
            _is_a_likely_typo,
            self._takes_another_axis,
            self.agreement.meets_its_own_comment,
        )

    def _by_votes(self, cures: list[Cure]) -> list[Cure]:
        votes = dict.fromkeys(cures, 0)
        for sign in self._weak_signs:
            scores = {cure: sign(cure) for cure in cures}
            best = max(scores.values())
            for cure in cures:
                votes[cure] += scores[cure] == best
        return sorted(cures, key=lambda cure: (-votes[cure], _size_of(cure), -self._is_at_the_source(cure)))

    def hides_the_failure(self, cure: Cure) -> bool:
        """It leaves a result unused, crosses two names that match, or makes sizes fit by ruining a tensor."""
        if cure.site.number is None and self._leaves_a_name_unread(cure):
            return True
        if self._newly_marked(cure, "scramble") or self.agreement.names_matched(cure) <= -2:
            return True
        crops = cure.change.adds_a_step and not cure.change.is_fitted
        if self._newly_marked(cure, "overrun") and not crops:
            return True
        facts = (cure.effect.facts.get(it, self.baseline.facts.get(it)) for it in self._operands)
        operands = [tensor for fact in facts for tensor in tensors_in(fact)]
        if self._takes_the_indices_away(operands) or any(0 in tensor.shape for tensor in operands):
            return True
        was_a_size = (cure.site.number or 0) > 3 or cure.change.is_inferred
        for old, new in self._changed_tensors(cure):
            if 0 in new.shape and 0 not in old.shape:
                return True
            if was_a_size and len(old.shape) == len(new.shape) and new.shape.count(1) > old.shape.count(1):
                return True
        return False

    def _leaves_a_name_unread(self, cure: Cure) -> bool:
        return self.agreement.names_orphaned(cure) > self.agreement.names_revived(cure)

    def _takes_the_indices_away(self, operands: Sequence[TensorFact]) -> bool:
        """A loss takes floats for probabilities, and has no range to check."""
        conflict = self.search.conflict
        if conflict.aspect != "range" or not conflict.is_of_classes or not operands:
            return False
        return all(is_inexact(tensor.dtype) for tensor in operands)

    @cached_property
    def _operands(self) -> list[str]:
        return Trails(self.search).operands

    def _changed_tensors(self, cure: Cure) -> Iterator[tuple[TensorFact, TensorFact]]:
        for name, fact in cure.effect.facts.items():
            yield from zip(tensors_in(self.baseline.facts.get(name)), tensors_in(fact), strict=False)

    def _marked(self, cure: Cure, mark: str) -> int:
        return sum(mark in marks for marks in {**self.baseline.marks, **cure.effect.marks}.values())

    def _newly_marked(self, cure: Cure, mark: str) -> int:
        """Of what ran, or failed, before the edit: what comes later may well be meant."""
        before = self.baseline
        ran = (name for name in cure.effect.marks if name in before.facts or name in before.uses[FAULT])
        return sum(mark in cure.effect.marks[name] and mark not in before.marks.get(name, ()) for name in ran)

    def _find_tensors_after(self, cure: Cure) -> list[TensorFact]:
        """An edit that undoes a slip takes the odd shapes away; one that makes up for it leaves them."""
        facts = list({**self.baseline.facts, **cure.effect.facts}.values())
        if cure.change.adds_a_step:
            facts += [self.baseline.facts.get(name) for name in cure.overrides]
        return [tensor for fact in facts for tensor in tensors_in(fact)]

    def keeps_what_has_worked(self, cure: Cure) -> bool:
        """For a line that has passed before. To ignore a size that has changed brings back the old data."""
        # A size that was written into a reshape, or into a new tensor, may well give way to the tensor's own.
        follows_a_tensor = isinstance(cure.site.parent, ast.Call) and any(
            re.search(r"\.size\(|\.shape\b|\blen\(", text) for _, text in cure.change.splices
        )
        return self._spares_earlier_steps(cure) and (follows_a_tensor or not self._leaves_a_name_unread(cure))

    def picks_other_data(self, cure: Cure) -> bool:
        """It changes what a loop goes through, or only how many rows are drawn."""
        site = cure.site
        if site.number is None or not cure.change.is_fitted:
            return False
        loop = site.index.statement_of(site.node)
        if isinstance(loop, ast.For) and isinstance(loop.iter, ast.Tuple | ast.List):
            return True
        call = site.parent
        if not isinstance(call, ast.Call) or last_name(call) not in ("rand", "randn"):
            return False
        return isinstance(site.node, ast.Constant) and call.args[0] is site.node

    def ends_an_overrun(self, cure: Cure) -> bool:
        """A slice that asked a module's table for more rows than it has now gets them."""
        ran = (self.search.piece.cells.get(name) for name in cure.effect.facts)
        scopes = (cell.term.scope for cell in ran if cell is not None)
        if not any(scope and getattr(scope.function, "name", "") == "__init__" for scope in scopes):
            return False
        before = self.baseline.marks
        return any(
            "overrun" in before.get(name, ()) and "overrun" not in now
            for name, now in cure.effect.marks.items()
        )

    def _spares_earlier_steps(self, cure: Cure) -> bool:
        """What has trained with these shapes was probably right."""
        cells, fault = self.search.piece.cells, self.search.piece.fault
        changed = (name for name, fact in cure.effect.facts.items() if fact != self.baseline.facts.get(name))
        ops = (op for name in changed if name in cells and (op := cells[name].op) is not None)
        graph = self.search.piece.graph
        trained = (op for op in ops if any(not it.leaf for it in graph.tensors(op.outputs)))
        return fault is None or not any(op.step < fault.step for op in trained)

    def _keeps_the_indices(self, cure: Cure) -> bool:
        """To move an index into range is to give it another's row. To grow the table loses nothing."""
        if self.search.conflict.aspect != "range" or cure.rebuilt_layers:
            return True
        return cure.change.is_fitted and any(old != new for old, new in self._changed_tensors(cure))

    def _adds_a_row(self, cure: Cure) -> bool:
        """A table is seldom short of just one row by chance."""
        conflict = self.search.conflict
        return bool(cure.rebuilt_layers) and cure.site.number == conflict.table_size == conflict.highest_index

    def _renews_a_flat_size(self, cure: Cure) -> bool:
        """The size of a flattened map is worked out by hand, and goes stale when a layer above changes."""
        if cure.site.number is None or cure.change.adds_a_step or cure.change.is_inferred:
            return False
        if any(old != new for old, new in self._changed_tensors(cure) if len(old.shape) > 2):
            return False
        return any(type(fact) is int and fact in self._flat_sizes for fact in cure.effect.facts.values())

    @cached_property
    def _flat_sizes(self) -> set[int]:
        on_the_way = (self.baseline.facts.get(it.name) for it in self.search.on_the_way.values())
        maps = [it.shape for fact in on_the_way for it in tensors_in(fact) if len(it.shape) > 2]
        return {math.prod(shape[1:]) for shape in maps[:1] if len(shape) > 3 and max(shape[2:]) > 1}

    def _is_at_the_source(self, cure: Cure) -> int:
        """The furthest edit that still works is where things first went wrong.

        A fitted number works wherever it stands, so one that changes nothing that ran is preferred.
        """
        if cure.change.is_fitted:
            return -any(old != new for old, new in self._changed_tensors(cure))
        return self._distance(cure)

    def _distance(self, cure: Cure) -> int:
        return self._distances.get(cure.site.index.statement_of(cure.site.node), 0) + cure.change.is_inferred

    @cached_property
    def _distances(self) -> dict[ast.AST, int]:
        statement_of = self.search.piece.resolver.index.statement_of
        return {statement_of(node): at for at, node in reversed(list(enumerate(self.search.on_the_way)))}

    def _takes_another_axis(self, cure: Cure) -> bool:
        """Where an index is out of range, another axis mostly just holds other numbers."""
        site = cure.site
        return site.number is not None and site.around.is_axis(site.node) and site.conflict.aspect != "range"

    def _is_whole_statement(self, cure: Cure) -> bool:
        return isinstance(cure.site.parent, ast.Assign | ast.Return) and not cure.change.is_fitted

    def _fills_an_idle_line(self, cure: Cure) -> bool:
        """`x = x` was meant to do something. So was a line for `k`, between those for `q` and `v`."""
        node, line = cure.site.node, cure.site.parent
        if not (isinstance(node, ast.Name) and isinstance(line, ast.Assign) and cure.change.adds_a_step):
            return cure.change.fills_a_gap
        is_idle = last_name(line.targets[0]) == node.id or self.agreement.names_revived(cure) > 0
        return is_idle and not cure.change.is_fitted


def _is_a_likely_typo(cure: Cure) -> bool:
    """A number that is off by one, or by a factor of two."""
    (where, text), *_ = cure.change.splices
    if not isinstance(where, ast.Constant) or type(where.value) is not int or not text.isdecimal():
        return False
    low, high = sorted((where.value, int(text)))
    return cure.change.is_fitted and high in (low + 1, 2 * low)


def _size_of(cure: Cure) -> int:
    """In tokens."""
    before, after = (re.findall(r"\w+|\S", text) for text in (cure.edit.before, cure.edit.after))
    steps = difflib.SequenceMatcher(None, before, after, autojunk=False).get_opcodes()
    return sum(
        max(end - start, new_end - new_start)
        for kind, start, end, new_start, new_end in steps
        if kind != "equal"
    )
