"""One run of a function of the user's, and what the recorder saw at each of its expressions."""

import ast
import bisect
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

from shapebisect.facts.source import SourceIndex, last_name
from shapebisect.model.argument import Opaque
from shapebisect.model.failure import Place
from shapebisect.model.graph import Graph, Op
from shapebisect.model.variables import ModuleCall, Names, SizeRead, Variables

if TYPE_CHECKING:
    from shapebisect.facts.origins.terms import Term

Sites = tuple[ast.AST, ...]
"""An expression, then the calls that led to it."""
_COMPREHENSIONS = ("<listcomp>", "<genexpr>", "<dictcomp>", "<setcomp>")
_NODES_OF_FORM = {
    "operator": (ast.BinOp, ast.UnaryOp, ast.Compare, ast.AugAssign),
    "getitem": (ast.Subscript,),
    "setitem": (ast.Subscript,),
    "attribute": (ast.Attribute,),
}


@dataclass(eq=False)
class Scope:
    function: ast.AST
    time: int
    """The ops with lower ids have run."""
    caller: "Scope | None" = None
    call: ast.AST | None = None
    module_call: ModuleCall | None = None
    variables: Names = field(default_factory=dict)
    read_at: ast.AST | None = None
    """The expression that was running when the variables were read."""
    owner: Any = None
    """What `self` is, if that was found without the variables."""
    assigned: "dict[str, Term] | None" = None
    """Only for code that never ran, and is gone through as if it did: the variables that it has set."""
    past: "Scope | None" = None
    """The real run that such code goes on from."""

    @cached_property
    def sites(self) -> Sites:
        return (self.call, *self.caller.sites) if self.caller and self.call else ()

    @cached_property
    def start(self) -> int:
        """No op before this time belongs to this run."""
        if self.module_call is not None:
            return self.module_call.start
        return self.caller.start if self.caller else 0


class Timeline:
    def __init__(self, index: SourceIndex, graph: Graph, variables: Variables) -> None:
        self.index, self.graph, self.variables = index, graph, variables
        self.end = max([graph.next_id, *(max(call.start, call.end) + 1 for call in variables.calls)])
        self.end = max([self.end, *(read.time + 1 for read in variables.size_reads)])
        self._nodes: dict[tuple[Place, Any, str], ast.AST | None] = {}
        self._ops: dict[Sites, list[Op]] = {}
        self._calls: dict[Sites, list[ModuleCall]] = {}
        self._reads: dict[Sites, list[SizeRead]] = {}
        self.sites_of = {op.id: self.sites(op.stack, graph.short_title(op)) for op in graph.ops}
        for op in sorted(graph.ops, key=lambda op: op.id):
            if op.role != "build":
                self._ops.setdefault(self.sites_of[op.id], []).append(op)
        for call in variables.calls:
            self._calls.setdefault(self.sites(call.stack), []).append(call)
        for read in variables.size_reads:
            self._reads.setdefault(self.sites(read.stack, "size"), []).append(read)
        self._failed_frames = self._frames(variables.stack, variables.frames)
        self.failed_at = tuple(node for node, _ in self._failed_frames)

    def sites(self, stack: Sequence[Place], name: str = "") -> Sites:
        return tuple(node for node, _ in self._frames(stack, (), name))

    def _frames(
        self, stack: Sequence[Place], frames: Sequence[Names], name: str = ""
    ) -> list[tuple[ast.AST, Names]]:
        """A comprehension has a frame of its own before Python 3.12, and is joined to the one around it."""
        found: list[tuple[ast.AST, Names]] = []
        for at, place in enumerate(stack):
            names = frames[at] if at < len(frames) else {}
            if at and stack[at - 1].function in _COMPREHENSIONS:
                found[-1] = (found[-1][0], {**names, **found[-1][1]})
                continue
            key = (place, place.span, "" if at or place.span else name)
            if key not in self._nodes:
                self._nodes[key] = self.index.node_at(place, key[2])
            node = self._nodes[key]
            if node is None:
                break
            found.append((node, names))
        return found

    def scope_at(self, sites: Sites, time: int) -> Scope | None:
        """The run in which the first site was reached at this time."""
        if not sites:
            return None
        scope = Scope(self.index.function_of(sites[0]), time, self.scope_at(sites[1:], time))
        if scope.caller is not None:
            scope.call = sites[1]
            if getattr(scope.function, "name", "") == "forward":
                scope.module_call = next(reversed(self.running_calls(sites[1:], time)), None)
        self._lend_variables(scope)
        if not scope.variables and getattr(scope.function, "name", "") == "__init__":
            scope.variables = self._constructors.get((scope.function, *scope.sites), {})
        return scope

    @cached_property
    def _constructors(self) -> dict[Sites, dict[str, Any]]:
        """For a constructor and the calls that led to it: the variables on which all its runs agree."""
        found: dict[Sites, dict[str, Any]] = {}
        for module in self.variables.objects:
            frames = self._frames(module.stack, module.frames)
            for at, (node, names) in enumerate(frames):
                key = (self.index.function_of(node), *(site for site, _ in frames[at + 1 :]))
                seen = found.setdefault(key, {})
                for name, value in names.items():
                    seen[name] = value if seen.get(name, value) == value else Opaque("varies")
        return found

    def _lend_variables(self, scope: Scope) -> None:
        """The frames at the failure stand for this run, unless it was part of a call that has returned."""
        depth = len(scope.sites)
        returned = scope.module_call is not None and scope.module_call.end
        if depth >= len(self.failed_at) or returned or (scope.caller and scope.caller.read_at is None):
            return
        node, names = self._failed_frames[-1 - depth]
        callers = self.failed_at[len(self.failed_at) - depth :]
        function = self.index.function_of(node)
        # The cells of a notebook share their variables.
        both_outermost = (
            not depth and isinstance(function, ast.Module) and isinstance(scope.function, ast.Module)
        )
        if both_outermost or (callers == scope.sites and function is scope.function):
            scope.variables, scope.read_at = names, node

    def construction(self, stack: Sequence[Place], frames: Sequence[Names]) -> tuple[ast.AST, Scope] | None:
        """The expression that built a module, and the run that it was in."""
        found = self._frames(stack, frames)
        scope = None
        for at in reversed(range(len(found))):
            node, names = found[at]
            call = found[at + 1][0] if scope else None
            scope = Scope(self.index.function_of(node), self.end, scope, call)
            if names:
                scope.variables, scope.read_at = names, node
            else:
                self._lend_variables(scope)
        return (found[0][0], scope) if scope else None

    def ops_at(self, node: ast.AST, scope: Scope) -> list[Op]:
        """Those that this expression has run in this scope, the latest last."""
        ops = self._ops.get((node, *scope.sites), [])
        first, last = (bisect.bisect_left(ops, it, key=lambda op: op.id) for it in (scope.start, scope.time))
        return ops[first:last]

    def function_entered(self, call: ast.AST, scope: Scope) -> ast.AST | None:
        """The user's function in which this call last ran an op."""
        entries = reversed(self._entries.get((call, *scope.sites), ()))
        return next((function for time, function in entries if scope.start <= time < scope.time), None)

    @cached_property
    def _entries(self) -> dict[Sites, list[tuple[int, ast.AST]]]:
        found: dict[Sites, list[tuple[int, ast.AST]]] = {}
        for time, sites in sorted(self.sites_of.items()):
            for depth in range(1, len(sites)):
                found.setdefault(sites[depth:], []).append((time, self.index.function_of(sites[depth - 1])))
        return found

    def finished_calls(self, node: ast.AST, scope: Scope) -> list[ModuleCall]:
        """The modules that this expression has called in this scope, the last to return last."""
        calls = self._calls.get((node, *scope.sites), [])
        return sorted((it for it in calls if scope.start < it.end <= scope.time), key=lambda it: it.end)

    def running_calls(self, sites: Sites, time: int) -> list[ModuleCall]:
        """The outermost first: a `Sequential` and what it holds are called from one expression."""
        return [it for it in self._calls.get(sites, ()) if it.start < time <= (it.end or time)]

    def size_read(self, node: ast.AST, scope: Scope) -> int | None:
        """The tensor whose sizes this expression last looked at."""
        reads = self._reads.get((node,), ())
        return next((it.value for it in reversed(reads) if scope.start < it.time < scope.time), None)

    def is_written_out(self, op: Op) -> bool:
        """Whether the op is the user's expression itself, and not a part of what that calls."""
        sites = self.sites_of.get(op.id)
        if not sites or op.by_library:
            return False
        if op.form in _NODES_OF_FORM:
            return isinstance(sites[0], _NODES_OF_FORM[op.form])
        if not isinstance(sites[0], ast.Call):
            return False
        if op.role == "layer":
            return not self.running_calls(sites, op.id)
        return last_name(sites[0]) == self.graph.short_title(op)
