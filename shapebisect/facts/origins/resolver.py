"""Turns an expression, in one run of its function, into a term."""

import ast
import math
import re
from functools import cached_property
from pathlib import Path

from shapebisect.facts.origins import attributes, calls, names, operators, unrun
from shapebisect.facts.origins.bindings import Bindings
from shapebisect.facts.origins.scopes import Scope, Timeline
from shapebisect.facts.origins.settings import Settings
from shapebisect.facts.origins.terms import UNKNOWN, Known, Term, composed, is_known, joined, known, same
from shapebisect.facts.source import SourceIndex, span_of
from shapebisect.model.argument import Ref, Symbol, paths
from shapebisect.model.graph import Graph, Op
from shapebisect.model.variables import Object, ObjectRef, Variables

DEEPEST = 48
_DEVICE = re.compile(r"(cuda|mps|xpu)(:\d+)?")
_ACTS = re.compile(
    r"load|save|from_file|tofile|dumps?|backward|compile|seed|manual_seed|set_\w+|use_\w+|item|pop|append"
)
_REPLAYABLE_MODULES = ("torch", "math", "numpy", "einops")


class Resolver:
    def __init__(self, index: SourceIndex, graph: Graph, variables: Variables, folder: Path | None) -> None:
        """`folder` is where the program ran, if its config files can still be read there."""
        self.index, self.graph, self.variables = index, graph, variables
        self.timeline = Timeline(index, graph, variables)
        self.bindings = Bindings(index)
        self.settings = Settings(self, folder)
        self.unrun: dict[str, Term] = {}
        """The statements of code that never ran, by name, in their order."""
        self.anchors: dict[ast.AST, ast.AST] = {}
        """For each name that an edit brings: the user's expression in whose place it stands."""
        self.layer_objects = {it.layer: at for at, it in enumerate(variables.objects) if it.layer is not None}
        self._terms: dict[tuple[ast.AST, Scope], Term] = {}
        self._open: set[tuple[ast.AST, Scope]] = set()
        self._module_scopes: dict[ast.AST, Scope] = {}
        self._constructions: dict[int, tuple[ast.AST, Scope] | None] = {}

    def resolve(self, node: ast.AST, scope: Scope, recorded: Known) -> Term:
        """The term of an expression whose value is known. Where no way back gives that, just the value."""
        term = self.follow(node, scope, recorded)
        if is_known(recorded) and (term.pieces is None or not same(term.value, recorded)):
            constant = self.constant(recorded)
            term = Term(recorded, (constant,) if constant.pieces else None, node, scope)
        return self.pin(node, scope, term)

    def written_at(self, anchor: ast.AST, new: ast.AST) -> ast.AST:
        """Let a new expression see the variables that one of the user's sees."""
        names = (it for it in ast.walk(new) if isinstance(it, ast.Name) and not self.index.has(it))
        self.anchors.update(dict.fromkeys(names, anchor))
        return new

    def end_of(self, function: ast.FunctionDef) -> ast.AST:
        """A statement that would follow a function's last, as an anchor for `written_at`."""
        line = span_of(function).end_line + 1
        return ast.Pass(lineno=line, col_offset=0, end_lineno=line, end_col_offset=0)

    def pin(self, node: ast.AST, scope: Scope, term: Term) -> Term:
        self._terms[node, scope] = term
        return term

    def follow(self, node: ast.AST, scope: Scope, hint: Known = UNKNOWN) -> Term:
        """The hint chooses between the ways back, and fills in a value that the text does not give."""
        earlier = self._terms.get((node, scope))
        if earlier is not None and (not is_known(hint) or same(earlier.value, hint)):
            return earlier
        if (node, scope) in self._open or len(self._open) > DEEPEST:
            return Term()
        self._open.add((node, scope))
        try:
            term = self._recorded(node, scope, hint) or self.standing_for(
                node, scope, self.compose(node, scope, hint), hint
            )
        finally:
            self._open.remove((node, scope))
        if not is_known(hint) or same(term.value, hint):
            self.pin(node, scope, term)
        return term

    def compose(self, node: ast.AST, scope: Scope, hint: Known = UNKNOWN) -> Term:
        """From the terms of its parts, whether or not it ran as an op."""
        match node:
            case ast.Name():
                return names.follow_name(self, node, scope, hint)
            case ast.Attribute():
                return attributes.follow_attribute(self, node, scope, hint)
            case ast.Subscript():
                return attributes.follow_subscript(self, node, scope, hint)
            case ast.Call():
                return calls.follow_call(self, node, scope, hint)
            case ast.ListComp() if scope.assigned is not None:
                return unrun.comprehension(self, node, scope)
        return operators.follow_operator(self, node, scope, hint)

    def standing_for(self, node: ast.AST, scope: Scope, inner: Term, hint: Known = UNKNOWN) -> Term:
        value = hint if not is_known(inner.value) and self._may_be_unseen(hint) else inner.value
        if inner.pieces is not None:
            return Term(value, (inner,), node, scope)
        constant = self.constant(value)
        return Term(value, (constant,) if constant.pieces else None, node, scope, leads=(inner,))

    def _may_be_unseen(self, value: Known) -> bool:
        """A tensor that a recorded op made cannot be the value of an expression that ran no op."""
        if isinstance(value, tuple | list):
            return all(map(self._may_be_unseen, value))
        maker = self.graph.makers.get(value.id) if isinstance(value, Ref) else None
        while maker is not None and maker.writes:
            maker = self.graph.makers.get(maker.writes[0])
        return maker is None

    def _recorded(self, node: ast.AST, scope: Scope, hint: Known) -> Term | None:
        """An expression that ran as an op has a statement of its own, which is where an edit of it acts."""
        ops = self.timeline.ops_at(node, scope) if scope.assigned is None else []
        wanted = self.graph.makers.get(hint.id) if isinstance(hint, Ref) else None
        op = wanted if wanted in ops else next(reversed(ops), None)
        if op is None or op.result is None or not self.timeline.is_written_out(op):
            return None
        return self.result_of(op)

    def result_of(self, op: Op) -> Term:
        return Term(known(op.result), (f"_r{op.id}",), name=f"_r{op.id}")

    def constant(self, value: Known) -> Term:
        """The term of a value with no history."""
        match value:
            case Ref():
                return self._tensor(value)
            case ObjectRef() if self.is_layer(value):
                return Term(value, (f"_m{value.index}",), name=f"_m{value.index}")
            case Symbol() if value.text == "..." or value.text.partition(".")[0] in _REPLAYABLE_MODULES:
                return Term(value, (value.text,))
            case str():
                return Term(value, (repr("cpu" if _DEVICE.fullmatch(value) else value),))
            case float() if not math.isfinite(value):
                return Term(value, (f"float('{value}')",))
            case None | int() | float():
                return Term(value, (repr(value),))
            case (Ref() as first, *_) if (maker := self.graph.makers.get(first.id)) and known(
                maker.result
            ) == value:
                return self.result_of(maker)
            case tuple() | list():
                opening, closing = "[]" if isinstance(value, list) else "()"
                return composed(value, opening, *joined([self.constant(it)] for it in value), closing)
            case slice():
                return composed(value, "slice", self.constant((value.start, value.stop, value.step)))
        return Term(value)

    def _tensor(self, ref: Ref) -> Term:
        if ref.id in self.layer_objects:
            return self.constant(ObjectRef(self.layer_objects[ref.id]))
        maker = self.graph.makers.get(ref.id)
        path = dict(paths(maker.result)).get(ref.id) if maker else None
        if maker is None or path is None:
            return Term(ref, (f"_v{ref.id}",), name=f"_v{ref.id}")
        indices = "".join(f"[{key!r}]" for key in path)
        return Term(ref, (f"_r{maker.id}{indices}",), name=f"_r{maker.id}")

    def define(self, term: Term) -> Term:
        """Give a term of code that never ran a statement of its own."""
        if term.pieces is None:
            return term
        name = f"_f{len(self.unrun)}"
        self.unrun[name] = term
        return Term(term.value, (name,), name=name)

    def acts(self, name: str) -> bool:
        """Whether a function of this name does more than compute, so that a replay must not call it."""
        return _ACTS.fullmatch(name) is not None

    def object(self, value: Known) -> Object | None:
        return self.variables.objects[value.index] if isinstance(value, ObjectRef) else None

    def is_layer(self, value: Known) -> bool:
        """Whether it is a module that a replay builds and calls as a whole."""
        found = self.object(value)
        if found is None or found.recipe is None or not isinstance(found.recipe.callee, Symbol):
            return False
        return found.recipe.callee.text.startswith(("torch.nn.", "einops."))

    def shape_of(self, value: Known) -> tuple[int, ...] | None:
        return self.graph.values[value.id].shape if isinstance(value, Ref) else getattr(value, "shape", None)

    def construction(self, module: ObjectRef) -> tuple[ast.AST, Scope] | None:
        """The expression that built a layer; for a module of the user's, its call of `super().__init__`."""
        if module.index not in self._constructions:
            found = self.variables.objects[module.index]
            build = self.graph.makers.get(found.layer or 0)
            stack = found.stack or (build.stack if build else ())
            self._constructions[module.index] = self.timeline.construction(stack, found.frames)
        return self._constructions[module.index]

    def module_scope(self, tree: ast.AST) -> Scope:
        if tree not in self._module_scopes:
            key = self.index.key_of(tree)
            held = self.variables.globals.get(key) or (self._cell_variables if "#" in key else {})
            self._module_scopes[tree] = Scope(tree, self.timeline.end, variables=held)
        return self._module_scopes[tree]

    @cached_property
    def _cell_variables(self) -> dict[str, Known]:
        return dict(self.variables.frames[-1]) if self.variables.frames else {}
