"""Spells a recorded op, layer or tensor for the replay: in the user's words where those can be followed."""

import ast
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import cast

from shapebisect.facts.origins.resolver import Resolver
from shapebisect.facts.origins.scopes import Scope
from shapebisect.facts.origins.terms import UNKNOWN, Term, composed, joined, known
from shapebisect.facts.source import last_name
from shapebisect.model.argument import Arg, Call, Ref, Seq, Symbol, refs, transform
from shapebisect.model.graph import Keywords, Op
from shapebisect.model.value import RAND, Fill, Value, is_inexact
from shapebisect.model.variables import Held, ModuleCall, ObjectRef
from shapebisect.render.expressions import Speller
from shapebisect.render.tensors import construct, needs_file, stored_bytes

REPLAYED_ROLES = ("", "layer")
_DEVICE = re.compile(r"(cuda|mps|xpu)(:\d+)?")
_PLACEHOLDER = re.compile("\0(\\d+)\0")
_HALVES = ("float16", "bfloat16")


class Spelling:
    def __init__(self, resolver: Resolver) -> None:
        self.resolver, self.graph = resolver, resolver.graph
        self.files: dict[str, bytes] = {}
        self._under_autocast = any("autocast" in repr(op.regions) for op in self.graph.ops if op.regions)

    def dtype_of(self, value: Value) -> str:
        """A replay has no autocast, and so does in float32 what ran under one."""
        return "float32" if self._under_autocast and value.dtype in _HALVES else value.dtype

    def as_written(self, op: Op) -> Term | None:
        resolver = self.resolver
        if not resolver.timeline.is_written_out(op):
            return None
        sites = resolver.timeline.sites_of[op.id]
        node, scope = sites[0], resolver.timeline.scope_at(sites, op.id)
        assert scope is not None
        if isinstance(node, ast.Call) and op.role == "layer":
            self._align([node.func], [op.callee], scope)
        operands = self._operands(node, op)
        if isinstance(node, ast.BinOp) and self._is_reflected(node, op, scope):
            operands = operands[::-1]
        self._align(operands, op.args, scope)
        if isinstance(node, ast.Call):
            self._align_keywords(node, op.kwargs, scope)
        return self.composed_anew(node, scope)

    def layer_call_around(self, op: Op) -> ModuleCall | None:
        """If the op ends the call of a layer that was recorded op by op, as one under `weight_norm` is."""
        timeline = self.resolver.timeline
        for call in timeline.running_calls(timeline.sites_of.get(op.id, ()), op.id)[-1:]:
            is_last = call.result == known(op.result) if call.end else op.result is None
            if is_last and self.resolver.is_layer(call.module) and isinstance(call.args, tuple):
                return call
        return None

    def as_its_layer(self, op: Op) -> Term | None:
        call = self.layer_call_around(op)
        if call is None:
            return self._as_the_first_of_a_container(op)
        given = joined([self.resolver.constant(it)] for it in cast(tuple[Held, ...], call.args))
        term = composed(UNKNOWN, self.resolver.constant(call.module), "(", *given, ")")
        return term if term.pieces else None

    def _as_the_first_of_a_container(self, op: Op) -> Term | None:
        """In `model(x)`, the first layer of a `Sequential` takes the user's `x`, where an edit can act."""
        resolver, timeline = self.resolver, self.resolver.timeline
        sites = timeline.sites_of.get(op.id, ())
        if op.role != "layer" or op.kwargs or len(op.args) != 1 or not sites or timeline.is_written_out(op):
            return None
        node, scope, given = sites[0], timeline.scope_at(sites, op.id), known(op.args[0])
        if not isinstance(node, ast.Call) or len(node.args) != 1 or scope is None:
            return None
        if not any(call.args == (given,) for call in timeline.running_calls(sites, op.id)):
            return None
        argument = resolver.resolve(node.args[0], scope, given)
        term = composed(UNKNOWN, resolver.constant(known(op.callee)), "(", argument, ")")
        return term if term.pieces else None

    def at_its_expression(self, op: Op, term: Term) -> Term:
        """For an op whose arguments cannot be followed: an edit can still act on its result."""
        timeline = self.resolver.timeline
        if not timeline.is_written_out(op) or op.writes:
            return term
        sites = timeline.sites_of[op.id]
        return Term(known(op.result), term.pieces, sites[0], timeline.scope_at(sites, op.id))

    def composed_anew(self, node: ast.AST, scope: Scope) -> Term | None:
        """The expression itself, and not the result that it had."""
        inner = self.resolver.compose(node, scope)
        if inner.pieces is None:
            return None
        return self.resolver.pin(node, scope, Term(UNKNOWN, (inner,), node, scope))

    def _is_reflected(self, node: ast.BinOp, op: Op, scope: Scope) -> bool:
        """Torch records `2 * x` as `x * 2`."""
        if [isinstance(it, Ref) for it in op.args] != [True, False]:
            return False
        left, right = (self.resolver.follow(it, scope).value for it in (node.left, node.right))
        return isinstance(left, int | float) or isinstance(right, Ref)

    def _operands(self, node: ast.AST, op: Op) -> Sequence[ast.AST]:
        match node:
            case ast.Call(func=ast.Attribute(value=subject)) if op.form == "method":
                return [subject, *node.args]
            case ast.Call():
                return [*node.args]
            case ast.BinOp(left=left, right=right) | ast.AugAssign(target=left, value=right):
                return [left, right]
            case ast.Compare():
                return [node.left, *node.comparators]
            case ast.UnaryOp(operand=subject) | ast.Attribute(value=subject):
                return [subject]
            case ast.Subscript():
                statement = self.resolver.index.parent[node]
                assigned = [statement.value] if isinstance(statement, ast.Assign) else []
                return [node.value, node.slice, *assigned][: len(op.args)]
        return []

    def _align(self, nodes: Sequence[ast.AST], recorded: Sequence[Arg], scope: Scope) -> None:
        """Tell the resolver what each argument was."""
        for node, arg in zip(nodes, recorded, strict=False):
            if isinstance(node, ast.Starred):
                return
            value = known(arg)
            if isinstance(arg, Ref) and arg.id in self.resolver.layer_objects:
                value = ObjectRef(self.resolver.layer_objects[arg.id])
            if self.resolver.constant(value).pieces is not None:
                self.resolver.resolve(node, scope, value)

    def _align_keywords(self, call: ast.Call, recorded: Keywords, scope: Scope) -> None:
        values = dict(recorded)
        named = [it for it in call.keywords if it.arg in values]
        self._align([it.value for it in named], [values[str(it.arg)] for it in named], scope)

    def as_recorded(self, op: Op) -> Term | None:
        """With the numbers that it had, whatever they came from."""
        if op.role not in REPLAYED_ROLES or op.body or op.form in ("setattr", "assert"):
            return None
        if op.package not in ("torch", "einops") or self.resolver.acts(self.graph.short_title(op)):
            return None
        op = op.transformed(_on_the_cpu)
        speller = self._speller(op.inputs)
        for written in op.writes[:1]:
            speller.names[written] = f"own({speller.names.get(written)})"
        if op.form == "setitem":
            return self._with_values(f"assigned({', '.join(map(speller.argument, op.args))})")
        if op.form == "operator" and op.writes:
            op = replace(op, name=op.name.removesuffix("="))
        if op.form == "method" and op.name == "cuda":
            op = replace(op, name="cpu", args=op.args[:1], kwargs=())
        return self._with_values(speller.expression(op))

    def _speller(self, values: Sequence[int]) -> Speller:
        speller = Speller(self.graph)
        speller.names = {value: f"\0{value}\0" for value in values}
        return speller

    def _with_values(self, text: str) -> Term | None:
        parts = _PLACEHOLDER.split(text)
        pieces = [self.resolver.constant(Ref(int(it))) if at % 2 else it for at, it in enumerate(parts)]
        term = composed(UNKNOWN, *pieces)
        return term if term.pieces else None

    def by_its_shapes(self, op: Op) -> Term:
        """For an op that cannot be replayed: its result, as long as its inputs are as they were."""
        given = self.graph.tensors(op.inputs)
        shapes = repr([it.shape for it in given])
        inputs = joined([self.resolver.constant(Ref(it.id))] for it in given)
        return composed(UNKNOWN, f"as_recorded({self.made_up(op.result)}, {shapes}, ", *inputs, ")")

    def made_up(self, result: Arg) -> str:
        speller = Speller(self.graph)
        values = [self.graph.values[it] for it in refs(result)]
        speller.names = {it.id: "unknown" if it.shape is None else self._tensor(it) for it in values}
        return speller.argument(transform(result, _spellable))

    def _tensor(self, value: Value) -> str:
        fill = value.fill
        if is_inexact(value.dtype):
            fill = RAND if value.numel < 1 << 16 else Fill()
        elif fill.kind != "data":
            fill = Fill(number=value.range.high if value.range else int(value.dtype == "bool"))
        value = replace(value, fill=fill, device="cpu", requires_grad=False, dtype=self.dtype_of(value))
        file = f"{value.id}.bin"
        if needs_file(value):
            self.files[file] = stored_bytes(value)
        return construct(value, file, False, False)

    def layer(self, module: ObjectRef) -> Term:
        found = self.resolver.variables.objects[module.index]
        assert found.recipe is not None
        built = self._construction(module, found.recipe)
        if built is None:
            recipe = transform(found.recipe, _on_the_cpu)
            built = self._with_values(self._speller(refs(recipe)).argument(recipe)) or Term(
                pieces=("unknown",)
            )
        value = self.graph.values.get(found.layer or 0)
        weights = [it for it in self.graph.tensors(value.parts if value else ()) if is_inexact(it.dtype)]
        dtype = self.dtype_of(weights[0]) if weights else "float32"
        training = found.attributes.get("training", True)
        return composed(module, "prepared(", built, f", torch.{dtype}, {training is True})")

    def _construction(self, module: ObjectRef, recipe: Call) -> Term | None:
        node, scope = self.resolver.construction(module) or (None, None)
        if not isinstance(node, ast.Call) or scope is None or not isinstance(recipe.callee, Symbol):
            return None
        self.resolver.resolve(node.func, scope, recipe.callee)
        if last_name(node) not in ("", recipe.callee.text.rpartition(".")[2]) and not self._is_given(
            node, scope
        ):
            return None
        self._align(node.args, recipe.args, scope)
        self._align_keywords(node, recipe.kwargs, scope)
        return self.composed_anew(node, scope)

    def _is_given(self, call: ast.Call, scope: Scope) -> bool:
        """Whether the class is in a variable, as in `norm_layer(width)`."""
        if not isinstance(call.func, ast.Name):
            return False
        bindings, name = self.resolver.bindings, call.func.id
        is_assigned = all(it.kind == "assign" for it in bindings.table(scope.function).get(name, ()))
        return bindings.is_local(name, scope.function) and is_assigned


def _on_the_cpu(arg: Arg) -> Arg:
    return "cpu" if isinstance(arg, str) and _DEVICE.fullmatch(arg) else arg


def _spellable(arg: Arg) -> Arg:
    return arg if arg is None or isinstance(arg, Ref | Seq | int | float | str) else None
