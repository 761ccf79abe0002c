"""The numbers, tensors and layers for which the program has a name at some line."""

import ast
import builtins
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from functools import cache, cached_property

from shapebisect.facts.origins.bindings import parameters_of
from shapebisect.facts.origins.resolver import Resolver
from shapebisect.facts.origins.scopes import Scope
from shapebisect.facts.origins.terms import Known, is_integer
from shapebisect.facts.source import Function, last_name, own_nodes, span_of
from shapebisect.model.argument import Ref
from shapebisect.model.variables import Object

MOST_NAMES, LONGEST_TEXT = 200, 48
_TAKES_AXES = re.compile(
    "size|transpose|permute|(un)?squeeze|flatten|cat|stack|(log_)?softmax|(cum)?sum|mean|arg(max|min)|unbind"
    "|gather|index_select|(arg)?sort|std|var|logsumexp"
)


class Surroundings:
    def __init__(self, resolver: Resolver) -> None:
        self.resolver = resolver
        self._values = cache(self._find_values)
        self._reads_in = cache(self._count_reads)
        self._written = cache(self._find_written)

    def numbers(self, node: ast.AST, scope: Scope) -> dict[str, int]:
        """By their text. Those that the program spells out come before the sizes of its tensors."""
        values = self._values(self.resolver.index.statement_of(node), scope)
        found = {text: value for text, value in values.items() if is_integer(value)}
        for text, value in values.items():
            if text.isidentifier() and isinstance(value, Ref):
                for axis, size in enumerate(self.resolver.shape_of(value) or ()):
                    if f"{text}.shape[{axis}]" not in found:
                        found.setdefault(f"{text}.size({axis})", size)
        return found

    def tensors(self, node: ast.AST, scope: Scope) -> list[str]:
        values = self._values(self.resolver.index.statement_of(node), scope)
        names = (text for text in values if text.replace(".", "").isidentifier())
        return [text for text in names if isinstance(values[text], Ref)]

    def modules(self, node: ast.AST, scope: Scope) -> dict[str, Object]:
        found = {}
        for text, value in self._values(self.resolver.index.statement_of(node), scope).items():
            held = self.resolver.object(value)
            if held is not None and text != "self" and (held.recipe or "training" in held.attributes):
                found[text] = held
        return found

    def is_axis(self, node: ast.AST) -> bool:
        """Whether a number says which axis is meant, so that a size would be nonsense in its place."""
        parent = self.resolver.index.parent.get(node)
        if isinstance(parent, ast.keyword):
            return parent.arg in ("dim", "axis", "start_dim", "end_dim")
        if isinstance(parent, ast.Subscript):
            return parent.slice is node
        if not isinstance(parent, ast.Call):
            return False
        if last_name(parent) in ("max", "min"):  # and not Python's own
            return isinstance(parent.func, ast.Attribute)
        return _TAKES_AXES.fullmatch(last_name(parent)) is not None

    def reads(self, text: str, near: ast.AST) -> int:
        """How often a name is read: one of `self` in the class around a node, any other anywhere."""
        owner = next((it for it in self.resolver.index.ancestors(near) if isinstance(it, ast.ClassDef)), None)
        if text.startswith("self.") and owner is not None:
            return self._reads_in(owner)[text]
        name = f".{text.rpartition('.')[2]}" if "." in text else text
        return sum(
            self._reads_in(self.resolver.index.tree(key))[name] for key in list(self.resolver.index.sources)
        )

    def _count_reads(self, tree: ast.AST) -> Counter[str]:
        found: Counter[str] = Counter()
        for node in ast.walk(tree):
            if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load):
                found[node.id] += 1
            elif isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Load):
                sets_its_weights = last_name(self.resolver.index.parent[node]) in ("weight", "bias")
                if not sets_its_weights:
                    found.update((f".{node.attr}", f"{last_name(node.value)}.{node.attr}"))
        return found

    def setter_of(self, use: ast.Name) -> ast.AST | None:
        """The target of the nearest assignment above; None for a parameter."""
        above = self.resolver.bindings.reaching(use.id, self.resolver.index.function_of(use), use)[0]
        return next((it.target for it in above if it.kind != "discarded"), None)

    def uses_of(self, target: ast.AST) -> list[ast.Name]:
        names = (it for it in ast.walk(self.resolver.index.function_of(target)) if isinstance(it, ast.Name))
        reads = (it for it in names if isinstance(it.ctx, ast.Load) and it.id == last_name(target))
        return [it for it in reads if self.setter_of(it) is target]

    def names(self, node: ast.AST, scope: Scope) -> Mapping[str, Known]:
        return self._values(self.resolver.index.statement_of(node), scope)

    def never_set(self, node: ast.AST) -> list[str]:
        """The names that the rest of its function reads, and that nothing gives a value."""
        index, bindings = self.resolver.index, self.resolver.bindings
        scopes = [it for it in index.ancestors(node) if isinstance(it, Function | ast.Module)]
        later = [
            it for it in own_nodes(scopes[0]) if isinstance(it, ast.Name) and span_of(it) > span_of(node)
        ]
        unknown = [it.id for it in later if not any(bindings.is_local(it.id, scope) for scope in scopes)]
        return [name for name in dict.fromkeys(unknown) if not hasattr(builtins, name)]

    def left_at_end(self, function: ast.FunctionDef) -> list[str]:
        """What it might return: all that it sets and never reads, or one of its last variables."""
        nodes = [it for it in own_nodes(function) if isinstance(it, ast.Name) and it.id != "_"]
        ends = {
            it.id: span_of(self.resolver.index.statement_of(it)).end
            for it in nodes
            if isinstance(it.ctx, ast.Store)
        }
        names = sorted(ends, key=ends.__getitem__)
        unread = [
            name for name in names if not any(it.id == name and span_of(it) >= ends[name] for it in nodes)
        ]
        texts = [", ".join(unread), *names[::-1][:4], ", ".join(names[-2:])]
        return [text for text in dict.fromkeys(texts) if text]

    def value_of(self, text: str, anchor: ast.AST, scope: Scope) -> Known:
        expression = ast.parse(f"({text})", mode="eval").body
        return self.resolver.follow(self.resolver.written_at(anchor, expression), scope).value

    def _find_values(self, statement: ast.AST, scope: Scope) -> dict[str, Known]:
        if not isinstance(statement, ast.stmt):  # a value in a config file
            return {}
        function = self.resolver.index.function_of(statement)
        names = self._names_set_before(statement, function)
        values = {name: self.value_of(name, statement, scope) for name in names}
        hidden = self._attributes_set_later(statement, function)
        texts = [text for text, needs in self._written(function).items() if needs <= {*names, "len"}]
        texts += self._attributes(values)
        for text in texts[:MOST_NAMES]:
            if text not in values and not any(it in text for it in hidden):
                values[text] = self.value_of(text, statement, scope)
        return values

    def _names_set_before(self, statement: ast.AST, function: ast.AST) -> list[str]:
        bindings, index = self.resolver.bindings, self.resolver.index
        local = [name for name in bindings.table(function) if bindings.reaching(name, function, statement)[0]]
        names = [*parameters_of(function), *local]
        if isinstance(function, Function):
            outer = bindings.table(index.tree(index.key_of(statement)))
            assigned = [name for name, settings in outer.items() if settings[0].kind == "assign"]
            used = {it.id for it in ast.walk(function) if isinstance(it, ast.Name)}
            # A script's own variables are visible in its functions, but seldom meant there.
            names += [
                it for it in assigned if (it.isupper() or it in used) and not bindings.is_local(it, function)
            ]
        return [name for name in dict.fromkeys(names) if name.isidentifier() and name != "_"][:MOST_NAMES]

    def _attributes_set_later(self, statement: ast.AST, function: ast.AST) -> set[str]:
        bindings = self.resolver.bindings
        if getattr(function, "name", "") != "__init__":
            return set()
        names = (name for name in bindings.table(function) if name.startswith("self."))
        return {name for name in names if not bindings.reaching(name, function, statement)[0]}

    def _attributes(self, values: dict[str, Known]) -> Iterator[str]:
        for text, value in values.items():
            owner = self.resolver.object(value)
            if owner is not None and not self.resolver.is_layer(value):
                # A library's config has dozens that the program never speaks of.
                yield from (f"{text}.{it}" for it in owner.attributes if it in self._words and it[0] != "_")

    @cached_property
    def _words(self) -> set[str]:
        return {
            word for text in self.resolver.index.sources.values() for word in re.findall(r"[^\W\d]\w*", text)
        }

    def _find_written(self, function: ast.AST) -> dict[str, set[str]]:
        """The function's own expressions that may be a size, each with the variables that it needs."""
        found = {}
        for node in own_nodes(function):
            if not (_is_size(node) or isinstance(node, ast.Attribute | ast.BinOp | ast.Subscript)):
                continue
            inner, text = list(ast.walk(node)), self.resolver.index.text_of(node)
            needs = {it.id for it in inner if isinstance(it, ast.Name)}
            only_reads = all(_is_size(it) for it in inner if isinstance(it, ast.Call))
            if needs and only_reads and len(text) <= LONGEST_TEXT and "\n" not in text:
                found[text] = needs
        return found


def _is_size(node: ast.AST) -> bool:
    return isinstance(node, ast.Call) and last_name(node) in ("len", "size")
