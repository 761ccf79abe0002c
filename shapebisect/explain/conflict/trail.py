"""Follows each side of a conflict back through the cells, and tells it as a few steps of the user's."""

import ast
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import combinations, groupby

from shapebisect.explain.conflict.demands import Probe
from shapebisect.explain.conflict.replay import Fact, Other, TensorFact, tensors_in
from shapebisect.explain.conflict.search import Cure, Search
from shapebisect.explain.conflict.slice import FAULT
from shapebisect.facts.source import last_name
from shapebisect.model.argument import Ref
from shapebisect.model.edit import Trail, TrailStep

Has = Callable[[Fact], bool]
LONGEST_NAME = 24


class Trails:
    """A way is a list of cells, from an origin to an operand of the failing op."""

    def __init__(self, search: Search) -> None:
        self.search, self.baseline, self.cells = search, search.baseline, search.piece.cells
        self.index = search.piece.resolver.index

    def of_cure(self, cure: Cure) -> Trail:
        way = self.way_from(cure)
        given = self.steps(way)
        if given and str(given[0].place) == str(cure.edit.place):
            given[0] = replace(given[0], slip="change this")
        fed_by = self.steps(self.way_back(self._tensor_given_to(way[0]), lambda fact: False)) if way else []
        before = [it for it in fed_by if given and it.place != given[0].place and it.fact != given[0].fact]
        return Trail((*before[-1:], *given), tuple(self.steps(self.way_against(way))))

    def way_from(self, cure: Cure) -> list[str]:
        """From the edit to the failing op, through what the edit changes."""
        toward = {FAULT: FAULT}
        todo = [FAULT]
        for name in todo:
            if name in cure.overrides and name != FAULT:
                way = [name]
                while toward[way[-1]] != FAULT:
                    way.append(toward[way[-1]])
                last = max((at for at, it in enumerate(way) if it in self.operands), default=-1)
                return way[: last + 1]
            new = [
                it for it in self.baseline.uses.get(name, ()) if it not in toward and it in cure.effect.facts
            ]
            toward.update(dict.fromkeys(new, name))
            todo += new
        return []

    @cached_property
    def operands(self) -> list[str]:
        """The cells that the failing op is given."""
        found, todo = [], [FAULT]
        for name in todo:
            for used in self.baseline.uses.get(name, ()):
                is_list = any(tensors_in(self.baseline.facts.get(used))) and isinstance(
                    self._node(used), ast.List | ast.Tuple
                )
                if used not in self.baseline.facts or is_list:
                    todo.append(used)
                else:
                    found.append(used)
        return found

    def way_of(self, probe: Probe) -> list[str]:
        """Of the operand that a probe replaced: back to where it got what the probe changed."""
        maker = self.search.piece.resolver.constant(Ref(probe.value.id)).name
        operand = next((it for it in self.operands if maker in self._passed_on(it)), maker)
        sizes = {old for old, _ in probe.resizes}
        if probe.aspect == "size":
            return self.way_back(operand, lambda fact: _has_size(fact, sizes) or _merges_to(fact, sizes))
        dtype = self.search.piece.spelling.dtype_of(probe.value)
        if probe.aspect == "dtype":
            return self.way_back(operand, lambda fact: any(it.dtype == dtype for it in tensors_in(fact)))
        return self.way_back(operand, lambda fact: False)

    def way_against(self, way: Sequence[str]) -> list[str]:
        others = [it for it in self.operands if not self._ends(way, it) and self._is_worth_showing(it)]
        wanted = {new for probe in self.search.conflict.cures for _, new in probe.resizes}
        numbers = [it for it in others if type(self.baseline.facts[it]) is int]
        if numbers == others:  # of a reshape's sizes, the one that the tensor lacks
            others = [
                it for it in numbers if self.baseline.facts[it] in wanted - self._sizes_of(way)
            ] or others
        return self.way_back(others[0], self._in_conflict) if others else []

    def _sizes_of(self, way: Sequence[str]) -> set[int]:
        return {
            size for name in way[-1:] for it in tensors_in(self.baseline.facts.get(name)) for size in it.shape
        }

    def _ends(self, way: Sequence[str], operand: str) -> bool:
        """A way may stop short of its operand, where a tuple hands the tensor on."""
        facts = self.baseline.facts
        if not way or operand in way:
            return operand in way
        return facts.get(operand) == facts.get(way[-1]) and way[-1] in self.baseline.feeding(operand)

    def way_back(self, start: str | None, has: Has) -> list[str]:
        way = [start] if start else []
        while way:
            passed_on = self._passed_on(way[-1])[1:]
            earlier = (it for it in self.baseline.uses.get(way[-1], ()) if self._holds(it, has))
            ordered = sorted(earlier, key=lambda it: not isinstance(self.baseline.facts.get(it), TensorFact))
            if not passed_on and not ordered:
                break
            way += passed_on or ordered[:1]
        return way[::-1]

    def _passed_on(self, name: str) -> list[str]:
        """A cell, and those whose value it only hands on."""
        chain = [name]
        while len(used := self.baseline.uses.get(chain[-1], [])) == 1:
            text = self.cells[chain[-1]].texts[0]
            if text != used[0] and not text.startswith("prepared("):
                break
            chain += used
        return chain

    def _holds(self, name: str, has: Has) -> bool:
        """A layer has the sizes that it was built with."""
        fact = self.baseline.facts.get(name)
        if isinstance(fact, Other):
            return any(self._holds(it, has) for it in self.baseline.uses.get(name, ()))
        return has(fact)

    def _in_conflict(self, fact: Fact) -> bool:
        conflict = self.search.conflict
        return _has_size(fact, {*(size for size, _ in conflict.pairs), conflict.table_size or 1} - {1})

    def _is_worth_showing(self, name: str) -> bool:
        fact = self.baseline.facts[name]
        is_layer = any(it.startswith("_m") for it in self._passed_on(name))
        return (
            (is_layer and self._holds(name, lambda it: it is not None))
            or isinstance(fact, TensorFact)
            or self._in_conflict(fact)
        )

    def _tensor_given_to(self, name: str) -> str | None:
        given = self.baseline.feeding(name)[1:12]
        return next((it for it in given if isinstance(self.baseline.facts.get(it), TensorFact)), None)

    def _node(self, name: str) -> ast.AST | None:
        return self.cells[name].term.node if name.startswith("_t") else None

    def by_line(self, way: Sequence[str]) -> list[list[str]]:
        own = [(it, node) for it in way if (node := self._node(it)) is not None]
        groups = groupby(own, lambda pair: str(self.index.place_of(pair[1])))
        return [[name for name, _ in group] for _, group in groups]

    def steps(self, way: Sequence[str]) -> list[TrailStep]:
        """A step for each line that changes the fact."""
        steps: list[TrailStep] = []
        for names in self.by_line(way):
            step = self.step(names, self.baseline.facts)
            if not steps or step.fact != steps[-1].fact:
                steps.append(step)
        return steps

    def step(self, names: Sequence[str], facts: Mapping[str, Fact]) -> TrailStep:
        """What the cells of one line come to."""
        node, fact = self._node(names[-1]), facts.get(names[-1])
        assert node is not None
        shown = self._layer(names[-1], facts) or self.worded(fact)
        shape, dtype = (fact.shape, fact.dtype) if isinstance(fact, TensorFact) else (None, "")
        return TrailStep(self._name_of(node), shown, self.index.place_of(node), shape, dtype)

    def _layer(self, name: str, facts: Mapping[str, Fact]) -> str:
        """`Linear(96, 10)`, for a cell that builds a layer or hands one on."""
        built = self._passed_on(name)[-1]
        fact, call = facts.get(built), self._node(built)
        if not isinstance(fact, Other) or not isinstance(call, ast.Call):
            return ""
        given = {self._node(it): facts.get(it) for it in self.baseline.uses.get(built, ())}
        sizes = [self.worded(given[it]) for it in call.args if it in given]
        sizes += [f"{it.arg}={given[it.value]}" for it in call.keywords if type(given.get(it.value)) is int]
        return f"{fact.text}({', '.join(sizes[:4])})"

    def worded(self, fact: Fact) -> str:
        if isinstance(fact, TensorFact):
            return f"{fact.shape} {fact.dtype}" if self.search.conflict.aspect == "dtype" else str(fact.shape)
        if isinstance(fact, Other):
            return fact.text
        if isinstance(fact, tuple) and any(tensors_in(fact)):
            are_tensors = len(fact) <= 3 and all(isinstance(it, TensorFact) for it in fact)
            return (
                f"a tuple: {', '.join(map(self.worded, fact))}" if are_tensors else f"a tuple of {len(fact)}"
            )
        return repr(fact)

    def _name_of(self, node: ast.AST) -> str:
        parent = self.index.parent.get(node)
        if isinstance(node, ast.FunctionDef):
            return f"{node.name}()"
        if isinstance(parent, ast.Return):
            return f"{getattr(self.index.function_of(node), 'name', '')}()"
        if isinstance(parent, ast.Assign) and node is parent.value:
            node = parent.targets[0]
        elif isinstance(parent, ast.keyword) and parent.arg not in (None, "default"):
            return str(parent.arg)
        elif isinstance(node, ast.Constant) and not isinstance(parent, ast.Call | ast.BinOp | ast.Tuple):
            return self.index.setting_name(node)
        text = self.index.text_of(node)
        if len(text) <= LONGEST_NAME:
            return text
        return (
            f"{last_name(node)}(…)" if last_name(node) else " ".join(text.split())[: LONGEST_NAME - 1] + "…"
        )


def _has_size(fact: Fact, sizes: set[int]) -> bool:
    if isinstance(fact, TensorFact):
        return not sizes.isdisjoint(fact.shape)
    if isinstance(fact, tuple):
        return any(_has_size(it, sizes) for it in fact)
    return type(fact) is int and fact in sizes


def _merges_to(fact: Fact, sizes: set[int]) -> bool:
    """Whether some neighbouring axes make one of the sizes when they are flattened."""
    shape = fact.shape if isinstance(fact, TensorFact) else ()
    return any(math.prod(shape[start:end]) in sizes for start, end in combinations(range(len(shape) + 1), 2))
