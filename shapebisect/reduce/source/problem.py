"""The reduction problem for source: what counts as the same failure, and what a pass may ask."""

import dataclasses
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import TypeVar

import libcst as cst

from shapebisect.facts.backends import compiles
from shapebisect.failures import Kind
from shapebisect.model.outcome import Outcome, Program
from shapebisect.reduce.problem import Problem
from shapebisect.reduce.source.draft import Draft, is_constant, is_pinned, size
from shapebisect.reduce.source.observe import Instrumented, Observation, callbacks_of, kernels_of
from shapebisect.reduce.trials import Trials
from shapebisect.syntax.tree import Changes, Node, assigned, code, is_import, small, tag_of, walk
from shapebisect.syntax.unused import without_unused

N = TypeVar("N", bound=Node)

_SHORTEST_TIMEOUT, _SHORTEST_COMPILE_TIMEOUT = 3.0, 60.0


def stack_of(draft: Draft, outcome: Outcome) -> tuple[str, ...]:
    return tuple(draft.tags.get(number, "") for number in outcome.lines)


def _undefined(draft: Draft) -> set[str]:
    return {variable.name for variable in draft.scopes.variables.values() if variable.undefined}


class SameFailure:
    """The same error and message, from the same statement of the user's."""

    def __init__(self, kind: Kind, sites: Collection[str]) -> None:
        self.kind, self.sites = kind, sites

    def program(self, case: Draft) -> Program:
        return case.program

    def size(self, case: Draft) -> tuple[int, ...]:
        source = case.program.source
        uses_inductor = compiles(source) and "backend" not in source  # which takes seconds a candidate
        return (uses_inductor, *size(case.module), len(case.files), len(source))

    def fails(self, case: Draft, outcome: Outcome) -> bool:
        return self.kind.matches(outcome) and any(tag in self.sites for tag in stack_of(case, outcome)[-1:])

    def with_outcome(self, case: Draft, outcome: Outcome) -> Draft:
        return dataclasses.replace(case, stack=tuple(filter(None, stack_of(case, outcome))))


class SourceProblem(Problem[Draft]):
    def __init__(
        self, start: Draft, same: SameFailure, trials: Trials, on_best: Callable[[Draft], None]
    ) -> None:
        def names_nothing_undefined(draft: Draft) -> bool:
            """A missing attribute raises before the rest of its line runs, which must still make sense."""
            return same.kind.failure.error != "AttributeError" or _undefined(draft) <= _undefined(start)

        super().__init__(start, same, trials, on_best, names_nothing_undefined)
        self.same = same
        self._longest = trials.timeout
        self._observed: tuple[Draft, Observation] | None = None
        self._frozen: tuple[Draft, set[Node]] | None = None
        self._refused: set[tuple[str, ...]] = set()

    def observe(self) -> Observation:
        """What the best draft does as it runs; nothing, if watching it changes how it fails."""
        if self._observed is None or self._observed[0] is not self.best:
            self._observed = (self.best, self._observation())
        return self._observed[1]

    def _observation(self) -> Observation:
        eager = self.same.kind.ends_abruptly or self.same.kind.about_values
        kernels = kernels_of(self.best)
        for skipped in (kernels, kernels | callbacks_of(self.best)):
            instrumented = Instrumented(self.best, eager=eager, skipped=skipped)
            outcome = self.trials.with_timeout(self._longest).run(instrumented.program)  # watching slows it
            if self.same.kind.matches(outcome):
                return instrumented.read(outcome)
        return Observation({})

    def failing(self) -> list[cst.BaseStatement]:
        return [
            one for one in self.best.statements if one in self.best.running and tag_of(one) in self.same.sites
        ]

    def frozen(self) -> set[Node]:
        """The user's own failing check, with the test that guards it: `assert False` would show nothing."""
        if self._frozen is None or self._frozen[0] is not self.best:
            nodes: set[Node] = set()
            for statement in self.failing():
                if isinstance(small(statement), cst.Assert | cst.Raise):
                    nodes.update(walk(statement))
                if isinstance(small(statement), cst.Raise) and (guard := guard_of(self.best, statement)):
                    nodes.update([guard, *walk(guard.test)] if isinstance(guard, cst.If) else [guard])
            self._frozen = (self.best, nodes)
        return self._frozen[1]

    def attempt(self, *drafts: Draft | None) -> bool:
        """Adopt the first that will do, and then drop what it left unused."""
        adopted = self.first(drafts)
        if adopted:
            self.tidy()
        return adopted

    def prefer(self, draft: Draft | None) -> bool:
        """Adopt a draft that is better though no smaller. Not for passes, which must come to an end."""
        if draft is None or not self._holds(draft, outcome := self.trials.run(draft.program)):
            return False
        self._adopt(draft, outcome)
        return True

    def _adopt(self, case: Draft, outcome: Outcome) -> None:
        if not self.same.kind.longest_wait:
            # An edit can make a loop endless, and should not cost as long as the whole script took.
            least = _SHORTEST_COMPILE_TIMEOUT if compiles(case.program.source) else _SHORTEST_TIMEOUT
            self.trials = self.trials.with_timeout(min(self._longest, least + 5 * outcome.seconds))
        super()._adopt(case, outcome)

    def tidy(self) -> None:
        """Drop all that nothing reads, or else only that which cannot have had an effect."""
        best = self.best

        def versions() -> Iterator[Draft]:
            for harmless_only in (False, True):

                def spare(statement: Node, harmless_only: bool = harmless_only) -> bool:
                    needed = (
                        statement in best.running
                        or is_pinned(statement)
                        or tag_of(statement) in self.same.sites
                    )
                    return (needed and not _constant(statement, best)) or (
                        harmless_only and not _harmless(statement)
                    )

                yield best.with_module(without_unused(best.module, spare, best.scopes))

        self.first(versions())

    def each(self, nodes: Iterable[N], edits: Callable[[N], Iterable[Changes | None]]) -> None:
        """For each node that is still there, adopt the first of its edits that will do.

        An edit that was refused is not tried again until `forget`: most would only be refused again.
        """
        for node in list(nodes):
            self.trials.budget.check()
            if node in self.best.scopes and node not in self.frozen():
                proposed: list[tuple[str, ...]] = []
                if self.first(self._drafts(node, edits(node), proposed)):
                    self.tidy()
                else:
                    self._refused.update(proposed)

    def _drafts(
        self, node: Node, edits: Iterable[Changes | None], proposed: list[tuple[str, ...]]
    ) -> Iterator[Draft]:
        best = self.best
        context = code(best.scopes.statement(node))
        for changes in filter(None, edits):
            new = [part for change in changes.values() for part in _parts(change)]
            key = (context, *map(code, changes), "->", *map(code, new))
            if key not in self._refused and (draft := best.edited(changes)):
                proposed.append(key)
                yield draft.with_imports(*new)

    def forget(self) -> bool:
        """Let refused edits be tried again, and say whether there were any."""
        any_refused = bool(self._refused)
        self._refused.clear()
        return any_refused


def guard_of(draft: Draft, statement: Node) -> cst.If | cst.Try | None:
    """The `if` or `try` that decides whether a statement runs."""
    for outer in draft.scopes.ancestors(statement):
        if isinstance(outer, cst.If | cst.Try):
            return outer
        if isinstance(outer, cst.FunctionDef):
            break
    return None


def _parts(change: object) -> list[Node]:
    return [change] if isinstance(change, Node) else list(change) if isinstance(change, list | tuple) else []


def _constant(statement: Node, draft: Draft) -> bool:
    """Whether it names a constant, and has a running statement's tag only because it was cut from it."""
    pair = assigned(statement)
    namesakes = sum(tag_of(other) == tag_of(statement) for other in draft.statements) if pair else 0
    return pair is not None and is_constant(pair[1]) and namesakes > 1


def _harmless(statement: Node) -> bool:
    pair = assigned(statement)
    if pair is not None:
        return isinstance(pair[0], cst.Name) and (is_constant(pair[1]) or isinstance(pair[1], cst.Name))
    return isinstance(statement, cst.FunctionDef | cst.ClassDef) or is_import(statement)
