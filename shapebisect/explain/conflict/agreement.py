"""How well an edit agrees with the rest of the user's text: its idioms, its names and its comments."""

import ast
import re
from collections import Counter
from functools import cache, cached_property

from shapebisect.explain.conflict.replay import Fact, TensorFact
from shapebisect.explain.conflict.search import Cure, Search
from shapebisect.facts.origins.bindings import positional_names
from shapebisect.facts.origins.written import sources_of
from shapebisect.facts.source import last_name, span_of

_TOKEN = re.compile(r"[A-Za-z_][\w.]*|\d+|[^\w\s]")
_NAME = re.compile(r"(?<![\w.])([A-Za-z_]\w*)\b(?!=[^=])(\.\w+)?")
_SIZE = r"[\w*+/. -]+?"
_SHAPE_COMMENT = re.compile(rf"[(\[]({_SIZE}(?:,{_SIZE})+),?[)\]]|\b(\w+(?: ?[*xX] ?\w+)+)\b")
_SAYS_NOTHING = {"self", "config", "cfg", "args", "n", "num", "d", "dim", "size", "len", "shape"}
_PARAMETERS = {
    "Embedding": ("vocab vocabulary token tokens words classes length block position positions",),
    "MultiheadAttention": ("", "head heads nhead"),
    **dict.fromkeys(("RNN", "LSTM", "GRU"), ("", "hidden", "layers")),
}
"""What people call the sizes that they give to these layers."""
_LABELS = re.compile(r"y|(\w+_)?(labels?|targets?)")
PHRASE = 4
"""How many tokens in a row make an idiom."""


def _phrases(text: str) -> Counter[tuple[str, ...]]:
    found: Counter[tuple[str, ...]] = Counter()
    for line in text.split("\n"):
        tokens = _TOKEN.findall(line.partition("#")[0].replace(").", ") ."))
        for length in range(2, PHRASE + 1):
            found.update(zip(*(tokens[at:] for at in range(length)), strict=False))
    return found


def _names_in(text: str) -> Counter[str]:
    """Each variable, and each attribute of one, but no keyword of a call."""
    found: Counter[str] = Counter()
    for variable, attribute in _NAME.findall(re.sub(r"#.*|\"[^\"]*\"|'[^']*'", "", text)):
        found.update([variable, variable + attribute] if attribute else [variable])
    return found


class Agreement:
    def __init__(self, search: Search) -> None:
        self.search, self.resolver = search, search.piece.resolver
        self.index = self.resolver.index
        self._idioms = cache(lambda key: _phrases(self.index.sources[key]))
        self._readers = cache(self._find_readers)

    def idioms(self, cure: Cure) -> float:
        """Of the phrases that it brings: the share that other lines have too."""
        if cure.change.is_borrowed:
            return 1
        before, after = _phrases(cure.edit.before), _phrases(cure.edit.after)
        others = self._idioms(cure.edit.place.source_key)
        new = after - before
        return sum(others[it] > before[it] for it in new) / max(len(new), 1)

    def names_revived(self, cure: Cure) -> int:
        """How many names it reads that nothing read."""
        before, after = _names_in(cure.edit.before), _names_in(cure.edit.after)
        own = (
            name for name in after - before if "." not in name or name.rpartition(".")[2] in self._set_names
        )
        return sum(self._reads_of(name, cure) == 0 for name in own)

    def names_orphaned(self, cure: Cure) -> int:
        """How many values nothing reads any more."""
        before, after = _names_in(cure.edit.before), _names_in(cure.edit.after)
        return sum(0 < (self._reads_of(name, cure) or 0) <= count for name, count in (before - after).items())

    def _reads_of(self, name: str, cure: Cure) -> int | None:
        """How often the value is read that the name has on the edited line; None if it is not the user's."""
        statement = self.index.statement_of(cure.site.node)
        function = statement if isinstance(statement, ast.FunctionDef) else self.index.function_of(statement)
        bindings = self.resolver.bindings
        if "." in name or isinstance(function, ast.Module) or not bindings.is_local(name, function):
            is_users = name.rpartition(".")[2] in self._set_names or self._is_a_setting(name, cure)
            return self.search.around.reads(name, statement) if is_users and name != "_" else None
        use = None if statement is function else statement
        above = [it for it in bindings.reaching(name, function, use)[0] if it.kind != "discarded"]
        return None if name == "_" else self._readers(function)[above[0].target if above else name]

    def _is_a_setting(self, name: str, cure: Cure) -> bool:
        return "." in name and name in self.search.around.numbers(cure.site.node, cure.site.cell.scope)

    def _find_readers(self, function: ast.AST) -> Counter[ast.AST | str]:
        """By the target of each assignment, or the name of a parameter. A branch may skip an assignment."""
        found: Counter[ast.AST | str] = Counter()
        for use in ast.walk(function):
            is_updated = isinstance(self.index.parent.get(use), ast.AugAssign)
            if isinstance(use, ast.Name) and (isinstance(use.ctx, ast.Load) or is_updated):
                around = set(self.index.ancestors(use))
                above, below = self.resolver.bindings.reaching(use.id, function, use)
                found.update(it.target for it in below)
                for binding in (it for it in above if it.kind != "discarded"):
                    found[binding.target] += 1
                    if self.index.parent.get(binding.statement) in around:
                        break
                else:
                    found[use.id] += 1
        return found

    @cached_property
    def _set_names(self) -> set[str]:
        nodes = [node for key in list(self.index.sources) for node in ast.walk(self.index.tree(key))]
        calls = (it for it in nodes if isinstance(it, ast.Call) and last_name(it) == "register_buffer")
        buffers = {str(it.value) for call in calls for it in call.args[:1] if isinstance(it, ast.Constant)}
        return buffers | {last_name(it) for it in nodes if isinstance(getattr(it, "ctx", None), ast.Store)}

    def names_matched(self, cure: Cure) -> int:
        """How many more values go to a parameter, keyword or attribute that is called as they are."""
        gained = 0
        for node, text in cure.change.splices:
            if isinstance(node, ast.AST) and (receiver := self._receiver_of(node)):
                was = self.index.text_of(node)
                # `self.layers = layers` is right as it is, even if `2 * layers` has the same word.
                spoils = was == receiver and cure.change.adds_a_step and cure.site.number is not None
                gained += -1 if spoils else _likeness(receiver, text) - _likeness(receiver, was)
            if (
                isinstance(node, ast.AST) and len(cure.change.splices) == 2 and self._ends_a_tuple(node)
            ):  # by custom, the label comes last
                gained += bool(_LABELS.fullmatch(text)) - bool(_LABELS.fullmatch(self.index.text_of(node)))
        return gained

    def _ends_a_tuple(self, node: ast.AST) -> bool:
        parent = self.index.parent.get(node)
        return isinstance(parent, ast.Tuple) and len(parent.elts) > 1 and parent.elts[-1] is node

    def _receiver_of(self, node: ast.AST) -> str:
        parent = self.index.parent.get(node)
        if isinstance(parent, ast.Tuple) and isinstance(self.index.parent[parent], ast.Return):
            return self._unpacked_into(parent, parent.elts.index(node))  # type: ignore[arg-type]
        if isinstance(parent, ast.Tuple) and isinstance(parent.ctx, ast.Store):
            return self._returned_as(parent, parent.elts.index(node))  # type: ignore[arg-type]
        statement = self.index.parent.get(parent) if isinstance(parent, ast.Tuple) else None
        if isinstance(parent, ast.Tuple) and isinstance(statement, ast.Assign):
            targets = getattr(statement.targets[0], "elts", ())
            pairs = zip(parent.elts, targets, strict=False)
            return next((last_name(target) for value, target in pairs if value is node), "")
        if isinstance(parent, ast.keyword):
            return parent.arg or ""
        if isinstance(parent, ast.Assign) and node is parent.value:
            return last_name(parent.targets[0])
        if not isinstance(parent, ast.Call) or node not in parent.args:
            return ""
        callee, at = last_name(parent), parent.args.index(node)
        function = self.resolver.bindings.method(callee, "__init__") or self._function_called(parent)
        names = positional_names(function) if function else _PARAMETERS.get(callee, ())
        return next(iter(names[at:]), "")

    def _unpacked_into(self, returned: ast.Tuple, at: int) -> str:
        """The caller's name for one of the values that a function returns."""
        for cell in self.search.cells_of.get(returned, ()):
            statement = self.index.parent.get(cell.scope.call) if cell.scope.call else None
            names = getattr(statement.targets[0], "elts", ()) if isinstance(statement, ast.Assign) else ()
            if len(names) == len(returned.elts):
                return last_name(names[at])
        return ""

    def _returned_as(self, names: ast.Tuple, at: int) -> str:
        """The function's own name for a value that its caller unpacks."""
        value = getattr(self.index.parent[names], "value", None)
        for source in sources_of(value, self.resolver.bindings) if isinstance(value, ast.Call) else ():
            is_returned = isinstance(self.index.parent.get(source), ast.Return)
            if is_returned and isinstance(source, ast.Tuple) and len(source.elts) == len(names.elts):
                return last_name(source.elts[at])
        return ""

    def _function_called(self, call: ast.Call) -> ast.FunctionDef | None:
        for cell in (it for given in call.args for it in self.search.cells_of.get(given, ())[:1]):
            callee = self.resolver.follow(call.func, cell.scope).value
            module = self.resolver.object(callee)
            function = (
                self.resolver.bindings.method(module.kind, "forward")
                if module
                else getattr(callee, "node", None)
            )
            return function if isinstance(function, ast.FunctionDef) else None
        return None

    def comments_met(self, cure: Cure) -> int:
        """How many of the shapes that the user's comments state hold after the edit."""
        facts = {**self.search.baseline.facts, **cure.effect.facts}
        return sum(_meets(facts.get(cell), sizes) for cell, sizes in self._stated_shapes)

    def meets_its_own_comment(self, cure: Cure) -> bool:
        """The first line whose shape comment is wrong is the likeliest place of the slip."""
        statement, facts = self.index.statement_of(cure.site.node), self.search.baseline.facts
        own = {it.name for it in self.search.cells_of.get(getattr(statement, "value", statement), ())}
        stated = ((cell, sizes) for cell, sizes in self._stated_shapes if cell in own and cell in facts)
        return any(
            _meets(cure.effect.facts.get(cell), sizes) and not _meets(facts[cell], sizes)
            for cell, sizes in stated
        )

    @cached_property
    def _stated_shapes(self) -> list[tuple[str, list[int | None]]]:
        """Each cell whose statement ends in such a comment, with the sizes whose names have a value."""
        found = []
        for node, cells in self.search.cells_of.items():
            statement = self.index.parent.get(node)
            if isinstance(statement, ast.Assign | ast.Return) and statement.value is node:
                line = self.index.sources[self.index.key_of(node)].split("\n")[span_of(node).end_line - 1]
                stated = _SHAPE_COMMENT.findall(line.partition("#")[2])
                if stated:
                    names = (
                        stated[-1][0].split(",") if stated[-1][0] else re.split(r"\*| [xX] ", stated[-1][1])
                    )
                    cell = self.search.on_the_way.get(node, cells[-1])
                    numbers = self.search.around.numbers(node, cell.scope)
                    sizes = [int(it) if it.strip().isdecimal() else numbers.get(it.strip()) for it in names]
                    found.append((cell.name, sizes))
        return found


def _meets(fact: Fact, sizes: list[int | None]) -> bool:
    if not isinstance(fact, TensorFact) or len(fact.shape) != len(sizes):
        return False
    return all(stated in (None, size) for stated, size in zip(sizes, fact.shape, strict=True))


def _likeness(receiver: str, text: str) -> bool:
    """Whether they share a word that says something: `n_heads` and `config.num_heads` do."""
    one, other = (set(re.findall("[a-z]+", it.lower())) - _SAYS_NOTHING for it in (receiver, text))
    return receiver.lower() == text.lower().rpartition(".")[2] or not one.isdisjoint(other)
